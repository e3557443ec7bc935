"""Writing sentences like those of a real corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nwsil.data.io.digests import content_digest
from nwsil.data.sentences.corpus import CorpusSettings, Sentences, encode_sentences, load_corpus
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import logger
from nwsil.evaluation.set_bleu import self_bleu, set_bleu
from nwsil.rewards.corpus_bleu import CorpusTable, corpus_table, f1_bleu
from nwsil.runs.fingerprints import SPLIT_PARTS
from nwsil.runs.results import Output
from nwsil.tasks.unconditional import Unconditional, UnconditionalSettings

_ORDERS = range(2, 6)
_BLEUS = tuple(f"{kind}BLEU-{order}" for kind in ("", "Self-", "F1-") for order in _ORDERS)


@dataclass(frozen=True)
class TextSettings(UnconditionalSettings):
    task: str = "text"
    data: CorpusSettings = CorpusSettings()


class FreeText(Unconditional):
    """Samples are scored against all of a split's sentences, and against each other."""

    metrics: Sequence[str] = (*_BLEUS, "Distinct", "NLL")
    trade_offs = tuple((f"BLEU-{order}", f"Self-BLEU-{order}") for order in (4, 2, 3, 5))

    def __init__(self, settings: TextSettings, stored: Path | None = None) -> None:
        corpus = load_corpus(settings.data)
        self._words, self.data_name, self.notice = corpus.splits, corpus.name, corpus.notice
        vocabulary = Vocabulary.of_training_text(corpus.splits["train"], settings.data.min_count)
        text = {name: encode_sentences(words, vocabulary) for name, words in corpus.splits.items()}
        super().__init__(settings, vocabulary, text)
        self.fingerprint = text["train"].digest()
        self.digests = {SPLIT_PARTS[name]: content_digest(x) for name, x in corpus.splits.items()}
        if cut := (text["train"].lengths > settings.max_length).sum():
            logger.info(
                "%d training sentence(s) are longer than config.max_length, and are cut.", cut
            )

    def corpus_table(self) -> CorpusTable:
        train = self.sentences["train"]
        return corpus_table(*train.padded(np.arange(len(train.lengths)), self.settings.max_length))

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        samples = list(map(self.pipeline.vocabulary.decode, tokens))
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
