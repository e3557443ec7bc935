"""From a source to text, with any number of references. Translation is the case of one."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from nwsil.algorithms.settings import PhaseSettings
from nwsil.algorithms.smoothing import SmoothingSettings
from nwsil.data.io.digests import content_digest
from nwsil.data.io.files import digest_of
from nwsil.data.pairs.load import load_pair_data
from nwsil.data.pretrained.origin import Origin
from nwsil.data.pretrained.prompts import SOURCE
from nwsil.data.reward_words import RewardWords, Side
from nwsil.data.tokenizers.languages import Tokenisation, english_vectors_note
from nwsil.data.vectors import load_vectors, word_vectors
from nwsil.errors import InputError, logger
from nwsil.evaluation.caption_metrics import caption_statistics
from nwsil.evaluation.grammar import cut_off_samples
from nwsil.evaluation.sacre import SACRE_METRICS, bleu_tokenizer, sacre_statistics
from nwsil.evaluation.statistics import corpus_scores
from nwsil.objectives.token_table import NEAR_WORDS
from nwsil.rewards.ngrams import NgramTable, ragged_ngram_table
from nwsil.runs.fingerprints import SPLIT_PARTS, TRAIN
from nwsil.runs.manifest import read_manifest
from nwsil.runs.results import Output, outputs_of
from nwsil.tasks.pair_stream import pair_stream
from nwsil.tasks.seq2seq import Seq2Seq, TranslationSettings
from nwsil.training.pretrained import find_origin
from nwsil.training.settings import RunSettings
from nwsil.training.task import Prepared, Stream, Task

_IDF_REFERENCES = 200_000  # Enough for document frequencies, and the table stays small.
_WORD_METRICS = ("BLEU-4", "ROUGE-L", "CIDEr", "Wasserstein", "Wasserstein-IDF")
_LONG_CIDER = "Long-CIDEr"  # On the third of the inputs with the longest sources.
# Likelihood reads this many pairs, times the root of their number: 40 passes over a thousand, six
# over 40,000, and one over a million and a half. RL takes an eighth as many steps.
_PAIRS_READ, _FEWEST_READ, _RL_SHARE = 1280, 48_000, 1 / 8
_USUAL_BATCH = 32
_PRETRAINED_SHARE = 1 / 12  # Of those pairs, as such a model knows the language.


class TextToText(Task):
    """The `Task` of both `text_to_text` and `translation`, which differ in their settings."""

    pipeline: Seq2Seq

    def __init__(self, settings: TranslationSettings, stored: Path | None = None) -> None:
        origin = _origin(settings, stored)
        sides = (origin.source, origin.target) if origin else None
        self._data = data = load_pair_data(settings.data, settings.max_length, stored, sides)
        self._settings, self.model_kind = self._with_lengths(settings), settings.model.kind
        self.data_name, self.fingerprint = data.name, data.fingerprint
        self.pipeline = Seq2Seq(self._settings, data.source, data.target, origin)
        self.digests = {SPLIT_PARTS[x]: content_digest(data.held_out[x]) for x in data.held_out}
        self.digests[TRAIN] = data.text_digest
        if origin:
            self.fingerprint = digest_of([data.fingerprint, origin.digest])
            self._describe(origin)
        self.sample_metrics = partial(cut_off_samples, ())
        self._splits = {
            name: self.pipeline.prepared([x.source for x in examples], f"{name} sources")
            for name, examples in data.held_out.items()
        }
        self.metrics, self.main_metric = SACRE_METRICS, "sacreBLEU"
        if not settings.data.translates:
            self.metrics = (*SACRE_METRICS, *_WORD_METRICS, _LONG_CIDER)
            self.main_metric, self.watched = "CIDEr", ("sacreBLEU", _LONG_CIDER)
        lowercase = settings.data.lowercase or settings.score_lowercase
        texts = [text for x in data.held_out["val"] for text in x.references]
        self._how, tokenizer = Tokenisation.of(texts), bleu_tokenizer(texts, settings.data.language)
        self._sacre = partial(sacre_statistics, tokenizer=tokenizer, lowercase=lowercase)
        counts = {len(x.references) for split in data.held_out.values() for x in split}
        self.signature = self._sacre([""] * len(counts), [[""] * count for count in counts])[1]
        limit = settings.data.max_eval_sentences
        reached = any(len(split) == limit for split in data.held_out.values())
        cut = f"Only the first {limit} sentences of each split are scored." if reached else ""
        self.notice = f"{data.notice} {cut}".strip()

    def sized(
        self, run: RunSettings, phases: Mapping[str, PhaseSettings]
    ) -> tuple[RunSettings, dict[str, PhaseSettings]]:
        assert isinstance(run, TranslationSettings)
        steps = {name: replace(x, steps=x.steps or self._steps(x)) for name, x in phases.items()}
        for name, phase in steps.items():
            if run.pretrained and isinstance(phase, SmoothingSettings) and not phase.token.top_k:
                steps[name] = replace(phase, token=replace(phase.token, top_k=NEAR_WORDS))
        return self._with_lengths(run), steps

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        settings = self._settings
        if phase.on_policy and settings.reward_units == "tokens" and settings.data.units != "words":
            logger.warning(
                "These rewards see subwords, so a word is matched as its fragments. "
                "Set config.reward_units=words to reward whole words."
            )
        swapped = 0.0 if settings.pretrained else settings.data.swap_names  # It can copy already.
        return pair_stream(self._data, phase, seed, settings.buckets, swapped)

    def word_counts(self) -> np.ndarray:
        return self.pipeline.vocabulary.in_vocabulary_counts(self._data.target_counts)

    def target_tokens(self) -> np.ndarray | None:
        return np.flatnonzero(self.word_counts()) if self._settings.pretrained else None

    def split(self, name: str) -> Prepared:
        return self._splits[name]

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        sources, references = zip(*self._data.held_out[split], strict=True)
        texts = list(map(self.pipeline.text, tokens))
        statistics, more = self._sacre(texts, references)[0], {}
        if not self._settings.data.translates:
            statistics |= caption_statistics(
                _WORD_METRICS,
                [[self._how.words(text)] for text in texts],
                [list(map(self._how.words, group)) for group in references],
                partial(word_vectors, path=self._settings.vectors.path),
            )
            order = np.argsort([len(source.split()) for source in sources], kind="stable")
            more[_LONG_CIDER] = float(statistics["CIDEr"][order[2 * len(order) // 3 :]].mean())
        scores = corpus_scores(statistics) | more
        outputs = outputs_of(sources, texts, references, statistics)
        return {name: scores[name] for name in self.metrics}, outputs

    @cached_property
    def word_vectors(self) -> np.ndarray:
        if tuning := self.pipeline.fine_tuning:
            further = len(self._data.target_words) - len(self.pipeline.vocabulary)
            return np.pad(tuning.token_vectors(), ((0, further), (0, 0)))
        self._warn_of_english_vectors()
        spellings, words = self._data.target_spellings(), self._data.target_words
        vectors = load_vectors(spellings, self._settings.vectors.path).table
        if self._settings.data.units != "words":
            # "the" inside a word is no synonym of the word "the", though both have one spelling.
            vectors[[not word.startswith("\u2581") for word in words]] *= -1
            vectors[[word.startswith("<0x") for word in words]] = 0  # A byte means nothing.
        return vectors

    @cached_property
    def ngram_table(self) -> NgramTable:
        targets, counts = self._data.train_target, np.diff(self._data.references_of)
        owner = np.repeat(np.arange(len(counts)), counts)
        kept = owner % self._idf_stride == 0
        words = targets.values[np.repeat(kept, targets.lengths)]
        return ragged_ngram_table(words, targets.lengths[kept], owner[kept])

    @cached_property
    def reward_words(self) -> RewardWords | None:
        if self._settings.reward_units == "tokens":
            return None
        self._warn_of_english_vectors()
        data = self._data
        rows = range(0, len(data.train_source.lengths), self._idf_stride)
        return RewardWords(
            [(data.train_source.row(row), data.reference_ids(row)) for row in rows],
            Side(data.source.decode, data.source.vocabulary.special.eos),
            Side(data.reference_text, data.target.vocabulary.special.eos),
            self._settings.vectors.path,
            self._how,
        )

    @property
    def _idf_stride(self) -> int:
        return -(-int(self._data.references_of[-1]) // _IDF_REFERENCES)

    def _with_lengths(self, run: TranslationSettings) -> TranslationSettings:
        source, target, _ = self._data.limits
        return replace(run, max_length=target, data=replace(run.data, max_source_length=source))

    def _steps(self, phase: PhaseSettings) -> int:
        data, budget = self._data, self._settings.token_budget
        pairs = max(_PAIRS_READ * math.sqrt(data.references_of[-1]), _FEWEST_READ)
        batch = _USUAL_BATCH
        if self._settings.pretrained:
            pairs, batch = pairs * _PRETRAINED_SHARE, phase.batch_size
        if budget:
            sides = data.train_source, data.train_target
            pairs = min(pairs, budget / sum(side.lengths.mean() for side in sides))
        steps = pairs * _RL_SHARE / batch if phase.on_policy else pairs / phase.batch_size
        return 10 * math.ceil(steps / 10)

    def _describe(self, origin: Origin) -> None:
        files, (before, after, _) = origin.files, origin.source.prompt
        revision = f" at {files.revision[:7]}" * bool(files.revision)
        logger.info("Model: %s%s. Prompt: %r.", files.name, revision, before + SOURCE + after)
        size = len(self.pipeline.vocabulary)
        if unknown := self._data.target_words[size:]:
            logger.warning(
                "The tokenizer has no token for %s of the references, such as %s. The model cannot "
                "write those: replace them, or choose a model with a byte-level tokenizer.",
                f"{self._data.target_counts[size:].sum():,} part(s)",
                " ".join(unknown[:8]),
            )

    def _warn_of_english_vectors(self) -> None:
        sentences = [self._how.words(x.references[0]) for x in self._data.held_out["val"]]
        note = english_vectors_note(sentences, "Set config.vectors.path to")
        if note and not self._settings.vectors.path:
            logger.warning(note)


def _origin(settings: TranslationSettings, stored: Path | None) -> Origin | None:
    """A run that goes on from the run `stored` takes that one's revision, tokenizer and prompt."""
    before = read_manifest(stored)["config"].get("model", {}) if stored else {}
    for name in ("pretrained", "prompt") if stored else ():
        if (was := before.get(name, "")) != (now := getattr(settings.pretrained, name, "")):
            raise InputError(
                f"config.model.{name} is {now!r}, but {stored} was trained with {was!r}. "
                "Use the same, or start a new run in another --workdir."
            )
    if not settings.pretrained:
        return None
    return Origin.load(stored) if stored else find_origin(settings.pretrained)
