"""Writing sentences like those of a real corpus."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nwsil.data.io.digests import content_digest
from nwsil.data.sentences.corpus import CorpusSettings, Sentences, load_corpus
from nwsil.data.sentences.tokenizers import encoded, scored_words, sentence_tokenizer
from nwsil.evaluation.metrics.set_bleu import self_bleu, set_bleu
from nwsil.rewards.corpus_bleu import CorpusTable, corpus_table, f1_bleu
from nwsil.runs.fingerprints import SPLIT_PARTS
from nwsil.runs.migration import Past, sentence_cut
from nwsil.runs.results import Output
from nwsil.tasks.free.task import UnconditionalSettings, UnconditionalTask
from nwsil.tasks.sentences import fitted_to

_ORDERS = range(2, 6)
_BLEUS = tuple(f"{kind}BLEU-{order}" for kind in ("", "Self-", "F1-") for order in _ORDERS)


@dataclass(frozen=True)
class TextSettings(UnconditionalSettings):
    task: str = "text"
    data: CorpusSettings = CorpusSettings()


class FreeTextTask(UnconditionalTask):
    """Samples are scored against all of a split's sentences, and against each other."""

    metrics: Sequence[str] = (*_BLEUS, "Distinct", "NLL")
    trade_offs = tuple((f"BLEU-{order}", f"Self-BLEU-{order}") for order in (4, 2, 3, 5))

    def __init__(self, settings: TextSettings, past: Past) -> None:
        name, notice, splits = load_corpus(settings.data, sentence_cut(past))
        tokenizer = sentence_tokenizer(settings.data, splits, name == "demo", past.folder)
        text = {split: encoded(tokenizer, sentences) for split, sentences in splits.items()}
        settings, too_long = fitted_to(settings, tokenizer, text, past.folder)
        super().__init__(settings, tokenizer, text)
        self.data_name, self.notice = name, f"{notice} {too_long}".strip()
        self._cut = scored_words(tokenizer, splits["train"])
        self._words = {split: list(map(self._cut, splits[split])) for split in splits}
        self.fingerprint = text["train"].digest()
        self.digests = {SPLIT_PARTS[name]: content_digest(x) for name, x in self._words.items()}

    def corpus_table(self) -> CorpusTable:
        train = self.sentences["train"]
        return corpus_table(*train.padded(np.arange(len(train.lengths)), self.settings.max_length))

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        samples = [self._cut(self.pipeline.text(ids)) for ids in tokens]
        return self._scores(split, samples), self.outputs(tokens)

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        train, count = self._words["train"], self.sample_count(split)
        rows = np.random.default_rng(0).permutation(len(train))[:count]
        return {"training text": self._scores(split, [train[row] for row in rows])}

    def _scores(self, split: str, samples: Sentences) -> dict[str, float]:
        quality = set_bleu(samples, self._words[split]).mean(0)[1:]
        sameness = self_bleu(samples).mean(0)[1:]
        distinct = len(set(map(tuple, samples))) / len(samples)
        values = (*quality, *sameness, *np.asarray(f1_bleu(quality, sameness)), distinct)
        return {name: 100 * float(x) for name, x in zip(self.metrics[:-1], values, strict=True)}
