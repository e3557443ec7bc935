"""From a source to text, with any number of references. Translation is the case of one."""

import collections
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nwsil.algorithms.policy_gradient import ScstSettings
from nwsil.algorithms.reward_tables import FROM_THE_DATA, coverage_weight
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged, evenly_spaced, sample_room
from nwsil.data.io.digests import content_digest
from nwsil.data.io.files import digest_of
from nwsil.data.io.location import SPLITS
from nwsil.data.pairs.corpus import Corpus
from nwsil.data.pairs.fields import restating
from nwsil.data.pairs.find import find_corpus
from nwsil.data.pairs.load import load_pair_data
from nwsil.data.pairs.settings import TextToTextDataSettings
from nwsil.data.pairs.token_cache import kept_inputs
from nwsil.data.pretrained.origin import Origin
from nwsil.data.pretrained.prompts import SOURCE
from nwsil.data.pretrained.spelling import spelling_notice
from nwsil.data.records.chats import plain_messages
from nwsil.data.reward_words import RewardWords, Side
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.reversible import Tokenizer
from nwsil.data.vectors import token_vectors, word_vectors
from nwsil.errors import logger
from nwsil.evaluation.metrics.captions import caption_statistics
from nwsil.evaluation.metrics.sacre import SACRE_METRICS, bleu_tokenizer, sacre_statistics
from nwsil.evaluation.statistics import corpus_scores
from nwsil.rewards.ngrams import NgramTable, ragged_ngram_table
from nwsil.runs import migration
from nwsil.runs.fingerprints import SPLIT_PARTS, TRAIN
from nwsil.runs.migration import Past
from nwsil.runs.results import Output, outputs_of
from nwsil.tasks.lengths import with_sample_length
from nwsil.tasks.pairs.pipeline import TextToTextPipeline, TextToTextSettings, TranslationSettings
from nwsil.tasks.pairs.stream import Swaps, pair_stream
from nwsil.training.pipeline import Prepared
from nwsil.training.pretrained import check_same_start, find_origin, with_adapter
from nwsil.training.settings import RunSettings
from nwsil.training.stages import cut_off_samples
from nwsil.training.task import Fed, Stream, Task

_IDF_REFERENCES = 200_000  # Enough for document frequencies, and the table stays small.
_WORD_METRICS = ("BLEU-4", "ROUGE-L", "CIDEr", "Wasserstein", "Wasserstein-IDF")
_LONG_CIDER = "Long-CIDEr"  # On the third of the inputs with the longest sources.
# Past this many words, CIDEr's penalty on a difference in length leaves little but noise.
_LONG_REFERENCE = 40
# Likelihood reads this many pairs, times the root of their number: 40 passes over a thousand, six
# over 40,000, and one over a million and a half. RL takes an eighth as many steps.
_PAIRS_READ, _FEWEST_READ, _RL_SHARE = 1280, 48_000, 1 / 8
_USUAL_BATCH = 32
_JUDGED_INPUTS = 500
_PRETRAINED_SHARE = 1 / 12  # Of those pairs, as such a model knows the language.


class TextToTextTask(Task):
    """The `Task` of both `text_to_text` and `translation`, which differ in their settings."""

    def __init__(self, settings: TranslationSettings, past: Past) -> None:
        corpus = find_corpus(settings.data, migration.pair_reading(past), settings.has_checker)
        self._origin = origin = _origin(settings, past, corpus)
        sides: Sequence[Tokenizer] = ()
        self._notices = []
        if origin:
            sides, self._notices = (origin.source, origin.target), [_described(origin, corpus)]
        elif past.folder:
            sides = migration.load_tokenizers(past.folder, upgraded=not past.is_version_1)
        self._data = data = load_pair_data(
            corpus,
            settings.data,
            settings.max_length,
            sides,
            is_pretrained=bool(origin),
            drops_references=past.is_version_1,
        )
        self._settings = self._resolved(settings)
        self.data_name, self._swaps = data.name, self._chosen_swaps(past)
        self.digests = {SPLIT_PARTS[x]: content_digest(data.held_out[x]) for x in data.held_out}
        self.digests[TRAIN] = data.text_digest
        if any(corpus.columns.values()) and not past.is_version_1:
            self.digests["the columns that rewards get"] = digest_of(repr(corpus.columns))
        is_answered = all(x.references for split in data.held_out.values() for x in split)
        self.has_unanswered = not (is_answered and np.diff(data.references_of).all())
        self.sample_metrics = partial(cut_off_samples, ())
        self.metrics, self.main_metric = SACRE_METRICS, "sacreBLEU"
        if not settings.data.translates:
            self.metrics = (*SACRE_METRICS, *_WORD_METRICS, _LONG_CIDER)
            self.main_metric, self.watched = "CIDEr", ("sacreBLEU", _LONG_CIDER)
        lowercase = settings.data.lowercase or settings.score_lowercase
        texts = [text for x in data.held_out["val"] for text in x.references or [x.source]]
        is_long = np.median([len(text.split()) for text in texts]) > _LONG_REFERENCE
        is_alone = len(data.held_out["val"]) == 1  # Then its CIDEr is always 0.
        if (is_long or is_alone) and self.main_metric == "CIDEr" and not past.is_version_1:
            self.main_metric, self.watched = "ROUGE-L", ("sacreBLEU", "CIDEr")
        self._how, tokenizer = WordRules.of(texts), bleu_tokenizer(texts, settings.data.language)
        self._sacre = partial(sacre_statistics, tokenizer=tokenizer, lowercase=lowercase)
        counts = {len(x.references) for split in data.held_out.values() for x in split}
        if is_answered:
            self.signature = self._sacre([""] * len(counts), [[""] * count for count in counts])[1]
        else:
            self.metrics, self.main_metric, self.watched = (), "NLL", ()
            self._notices.append("Some held-out inputs have no reference, so no metric needs one.")
        limit = settings.data.max_eval_sentences
        if any(len(split) == limit for split in data.held_out.values()):
            self._notices.append(f"Only the first {limit} sentences of each split are scored.")

    # A preview needs none of these four, and so no weights.
    @cached_property
    def pipeline(self) -> TextToTextPipeline:  # type: ignore[override]
        return TextToTextPipeline(
            self._settings, self._data.source, self._data.target, self._origin
        )

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        tuning, own = self.pipeline.fine_tuning, self._data.fingerprint
        return digest_of([own, tuning.origin.digest]) if tuning else own

    @cached_property
    def _splits(self) -> dict[str, tuple[Prepared, str]]:
        return {
            name: self.pipeline.prepared([x.source for x in examples], f"{name} sources")
            for name, examples in self._data.held_out.items()
        }

    @cached_property
    def notice(self) -> str:  # type: ignore[override]
        cuts = (notice for _, notice in self._splits.values())
        return " ".join(filter(None, [self._data.notice, *cuts, *self._notices]))

    def sized(
        self, run: RunSettings, phases: Mapping[str, PhaseSettings]
    ) -> tuple[RunSettings, dict[str, PhaseSettings]]:
        assert isinstance(run, TranslationSettings)
        steps = {name: replace(x, steps=x.steps or self._steps(x)) for name, x in phases.items()}
        if run.pretrained:
            steps = {name: phase.for_large_vocabulary() for name, phase in steps.items()}
        data = self._data
        if not data.references_of[-1] and any(phase.on_policy for phase in steps.values()):
            steps = {name: phase for name, phase in steps.items() if phase.on_policy}
            run = replace(run, phases=",".join(steps))
        steps = {
            name: self._with_coverage(self._for_checker(phase)) for name, phase in steps.items()
        }
        room = sample_room(data.train_target.lengths, data.references_of) or data.limits.target
        room = min(room, data.limits.target)
        return self._resolved(run), self.scheduled(with_sample_length(run, steps, room))

    def stream(self, phase: PhaseSettings, seed: int) -> Stream:
        settings = self._settings
        if phase.on_policy and settings.reward_units == "tokens" and settings.data.units != "words":
            logger.warning(
                "These rewards see subwords, so a word is matched as its fragments. "
                "Set config.reward_units=words to reward whole words."
            )
        return pair_stream(self._data, phase, seed, settings.buckets, self._swaps)

    def word_counts(self) -> np.ndarray:
        return self.pipeline.vocabulary.in_vocabulary_counts(self._data.target_counts)

    def target_tokens(self) -> np.ndarray | None:
        return np.flatnonzero(self.word_counts()) if self._settings.pretrained else None

    def split(self, name: str) -> Prepared:
        return self._splits[name][0]

    def fed(self, split: str) -> Iterator[Fed]:
        data, examples = self._data, self._data.corpus.examples(split)
        source, target, kept = data.source, data.target, data.limits
        if split != "train":  # Their references are never cut, nor are a translator's sources.
            most = self._settings.data.eval_source_length
            kept = kept._replace(source=most, target=source.context, cuts_references=True)
        for chunk in kept_inputs(examples, source, target, kept, collections.Counter()):
            for _, ids, references in chunk:
                ends = target.vocabulary.special.eos
                texts = [target.as_fed(x[:-1] if x[-1] in ends else x) for x in references]
                yield Fed(source.as_fed(ids), texts, ids, references)

    def preview_notes(self) -> list[str]:
        if not self._swaps:
            return []
        swap, rng = self._swaps.of(self._data), random.Random(0)
        examples = map(self._data.example, range(len(self._data.train_source.lengths)))
        changed = (new for old in examples if (new := swap(old, 0, rng)) != old)
        source, (reference, *_) = next(changed, self._data.example(0))
        share = f"{self._swaps.share:.0%} of the likelihood's pairs"
        return [f"In {share} names are swapped for made-up ones, as in:", source, reference]

    def reference_ids(self, split: str) -> list[list[list[int]]]:
        source, target = self._data.source, self._data.target
        size, unknown = len(target.vocabulary), target.vocabulary.special.unk
        encoded = source.pairs(self._data.held_out[split], target, source.context)
        return [
            [[size if x == unknown else x for x in ids] for ids in one.references]
            for one in encoded
        ]

    def reward_columns(self, split: str, outputs: Sequence[Output]) -> list[dict[str, Any]]:
        return [self._data.corpus.keywords(split, one) for one in self._data.held_out[split]]

    def held_out_text(self, split: str, rows: np.ndarray) -> Sequences:
        """Each input's first reference."""
        firsts = self._first_references[split]
        width = max(min(firsts.lengths.max(), self._settings.max_length), 1)
        tokens, mask = firsts.padded(rows, width)
        return Sequences(self.pipeline.vocabulary.in_vocabulary(tokens), mask)

    @cached_property
    def _first_references(self) -> dict[str, Ragged]:
        return {
            split: Ragged.of([group[0] if group else [] for group in self.reference_ids(split)])
            for split in self._data.held_out
        }

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        sources, references = zip(*self._data.held_out[split], strict=True)
        texts = list(map(self.pipeline.text, tokens))
        if not self.metrics:
            return {}, outputs_of(sources, texts, references, {})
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
        spellings, words = self._data.target_spellings(), self._data.target_words
        are_subwords = self._settings.data.units != "words"
        return token_vectors(
            words, spellings, self._settings.vectors.path, are_subwords=are_subwords
        )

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
        return max(-(-int(self._data.references_of[-1]) // _IDF_REFERENCES), 1)

    def _resolved(self, run: TranslationSettings) -> TranslationSettings:
        """With the lengths that the data has, and the LoRA of any adapter that it starts from."""
        data = replace(run.data, max_source_length=self._data.limits.source)
        if isinstance(data, TextToTextDataSettings) and not run.data.max_source_length:
            most = data.test_source_length or self._data.source.context
            data = replace(data, test_source_length=most)
        if self._origin and isinstance(run, TextToTextSettings):
            run = replace(run, model=with_adapter(run.model, self._origin.adapter))
        return replace(run, max_length=self._data.limits.target, data=data)

    def _chosen_swaps(self, past: Past) -> Swaps | None:
        share, data = self._settings.data.swap_names, self._data
        if not share or self._origin:  # A pretrained model can copy already.
            return None
        if past.is_version_1:
            return Swaps(share, migration.any_pair)
        rows = evenly_spaced(np.flatnonzero(np.diff(data.references_of)).tolist(), _JUDGED_INPUTS)
        if not rows:
            return None
        if not (restates := restating(list(map(data.example, rows)))):
            logger.info("No names are swapped: the references do not just restate fields.")
            return None
        logger.info(
            "The references restate their sources' fields, so in %.0f%% of the likelihood's pairs "
            "names and numbers are swapped for made-up ones (config.data.swap_names).",
            100 * share,
        )
        return Swaps(share, restates)

    def _for_checker(self, phase: PhaseSettings) -> PhaseSettings:
        """Without any reference, only the user's rewards on text are left."""
        if not isinstance(phase, ScstSettings):
            is_judged = phase.select_by == "last" or any(
                x.references for x in self._data.held_out["val"]
            )
            return phase if is_judged else replace(phase, select_by="last")
        # SIL-I compares samples with stored sentences by the other rewards.
        if (
            self._data.references_of[-1]
            or phase.objective == "sil-i"
            or not phase.reward.text_function
        ):
            return phase
        return replace(phase, reward=phase.reward.text_alone)

    def _with_coverage(self, phase: PhaseSettings) -> PhaseSettings:
        if not (isinstance(phase, ScstSettings) and phase.reward.coverage == FROM_THE_DATA):
            return phase
        return replace(phase, reward=replace(phase.reward, coverage=self._coverage_weight))

    @cached_property
    def _coverage_weight(self) -> float:
        if not self.reward_words:
            return 0.0
        weight = coverage_weight(share := self.reward_words.kept_share)
        logger.info(
            "A reference keeps %.0f%% of its source's words, so coverage of the source weighs %g.",
            *(100 * share, weight),
        )
        return weight

    def _steps(self, phase: PhaseSettings) -> int:
        data, budget = self._data, self._settings.token_budget
        pairs = max(
            _PAIRS_READ * math.sqrt(max(data.references_of[-1], len(data.references_of) - 1)),
            _FEWEST_READ,
        )
        batch = _USUAL_BATCH
        if self._settings.pretrained:
            pairs, batch = pairs * _PRETRAINED_SHARE, phase.batch_size
        if budget:
            answers = data.train_target.lengths if data.references_of[-1] else data.limits.target
            pairs = min(pairs, budget / (data.train_source.lengths.mean() + np.mean(answers)))
        steps = pairs * _RL_SHARE / batch if phase.on_policy else pairs / phase.batch_size
        return 10 * math.ceil(steps / 10)


def _origin(settings: TranslationSettings, past: Past, corpus: Corpus) -> Origin | None:
    """A run that goes on from a stored one takes that one's revision, tokenizer and prompt."""
    stored = past.folder
    check_same_start(settings.pretrained, stored)
    if not settings.pretrained:
        return None
    examples = list(corpus.examples("train"))
    if not stored:
        return find_origin(settings.pretrained, examples)
    origin = migration.load_origin(stored)
    if past.is_version_1:
        return origin
    return migration.upgraded_origin(origin, settings.pretrained.prompt, examples).writing(examples)


def _described(origin: Origin, corpus: Corpus) -> str:
    """Logs the model and its prompt. Returns a notice of what its tokenizer cannot spell."""
    files, prompt = origin.files, origin.source.frame.prompt.before(plain_messages(SOURCE))
    revision = f" at {files.revision[:7]}" if files.revision else ""
    logger.info("Model: %s%s. Prompt: %r.", files.name, revision, prompt)
    if not origin.target.is_exact:
        return ""
    examples = [example for split in SPLITS for example in corpus.examples(split)]
    return spelling_notice(origin.target, examples)
