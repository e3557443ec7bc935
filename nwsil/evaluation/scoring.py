"""Scoring raw text: `nwsil score`, `nwsil.score` and `nwsil.Scorer`."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nwsil import __version__
from nwsil.data.io.storage import PathLike
from nwsil.data.outputs.alignment import Aligned, align, reference_groups
from nwsil.data.outputs.inputs import given_inputs
from nwsil.data.outputs.pairing import with_item_ids
from nwsil.data.outputs.texts import given_texts
from nwsil.data.tokenizers.languages import WordRules, language_code
from nwsil.data.vectors import expect_words, is_file, word_vectors
from nwsil.errors import InputError, logger
from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.judges.panel import JudgeModels, judge_notes
from nwsil.evaluation.measure import CutTexts, Measure, java_scores
from nwsil.evaluation.metrics import java as java_metrics
from nwsil.evaluation.metrics.captions import (
    DEFAULT_METRICS,
    IDF_METRICS,
    JAVA_METRICS,
    VECTOR_METRICS,
)
from nwsil.evaluation.metrics.names import metric_names
from nwsil.evaluation.metrics.ngrams import Ngrams
from nwsil.evaluation.metrics.rouge import LIBRARY_ROUGES, ROUGES, unread_share
from nwsil.evaluation.metrics.sacre import SACRE_METRICS, bleu_tokenizer
from nwsil.evaluation.metrics.text import SET_METRICS, set_scores
from nwsil.evaluation.significance import Sample
from nwsil.evaluation.statistics import by_item, corpus_scores, scores_of_sums

_MOST_UNREAD = 0.01  # Of all letters. Fewer are those of a name here and there.
_FEW_ITEMS = 50


class Scores(NamedTuple):
    """What `score` returns. Scores are scaled by 100, as in papers.

    Attributes:
      metrics: the corpus's scores, by name.
      items: for each item its `id` and its scores, in the references' order. Distinct and
        Self-BLEU belong to the whole set, and are not among them.
      signature: the settings. Scores are comparable when their signatures are equal.
      notes: cautions about these scores.
    """

    metrics: dict[str, float]
    items: list[dict[str, Any]]
    signature: str
    notes: list[str]


def score(
    hypotheses: str | Sequence | Mapping,
    references: str | Sequence | Mapping,
    *,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    idf: PathLike | IdfTable | None = None,
    vectors: PathLike | None = None,
    tokenize: bool = True,
    language: str = "",
    lowercase: bool = False,
    stem: bool = False,
    inputs: str | Sequence | Mapping | None = None,
    encoder: PathLike | None = None,
    language_model: PathLike | None = None,
) -> Scores:
    """Scores raw captions against their references.

    Args:
      hypotheses: a string, or a list or a dict by id with one for each item. An item may have a
        list of them, if all have equally many.
      references: in the same way, a string or a list of strings for each item.
      metrics: names such as "BLEU", "CIDEr", "rougeL" and "Wasserstein-F".
      idf: a table from `idf_table`, or its file. By default IDF comes from `references`.
      vectors: a fastText or GloVe text file, or a Hugging Face model, in place of the default
        word vectors, which are English.
      tokenize: false splits at spaces, for text that is tokenised already.
      language: a code such as "zh". By default the references decide how text is cut.
      lowercase: sacreBLEU and chrF ignore case, as the other metrics do anyway.
      stem: rouge-score's metrics compare Porter's stems.
      inputs: like `references`, what each item was written from, for "CHAIR" (its image's
        labels), "Slot-Errors" and "Concept-Coverage".
      encoder: a Hugging Face model for "Sentence-Similarity", in place of all-MiniLM-L6-v2.
      language_model: one for "Perplexity", in place of SmolLM2-135M.

    >>> round(score(["A dog runs."], [["a dog sleeps"]], metrics="BLEU-1").metrics["BLEU-1"], 1)
    66.7
    """
    if isinstance(hypotheses, str):
        hypotheses, references = [hypotheses], [references]
        inputs = None if inputs is None else [inputs]
    texts = align([given_texts(hypotheses, "hypotheses")], [given_texts(references, "references")])
    if inputs is not None:
        texts = texts._replace(inputs=given_inputs(inputs, texts.ids))
    how = tokenize, language, lowercase, JudgeModels.of(encoder, language_model)
    return Scoring(metric_names(metrics), idf, vectors, *how, stem=stem).scores(texts)


def idf_table(
    references: Sequence | Mapping, *, tokenize: bool = True, language: str = ""
) -> IdfTable:
    """The IDF of a large set, with which a few items can be scored. Its `save(path)` stores it.

    The arguments are those of `score`. The table records how its words were cut.

    >>> table = idf_table([["A dog."], ["A cat."], ["A red kite."]])
    >>> table.items, table.frequencies, table.tokenisation
    (3, {'a': 3}, 'coco')
    """
    groups = reference_groups([with_item_ids(given_texts(references, "references"))])
    return Scoring([], None, None, tokenize, language).idf_table(list(groups.values()))


class Scorer:
    """A metric with pycocoevalcap's interface: unscaled, and on tokenised text by default.

    "BLEU" gives lists for its four orders. The keywords are those of `score`.

    >>> round(Scorer("ROUGE-L").compute_score({7: ["a red kite"]}, {7: ["a red owl"]})[0], 3)
    0.667
    """

    def __init__(
        self,
        metric: str = "Wasserstein",
        *,
        idf: PathLike | IdfTable | None = None,
        vectors: PathLike | None = None,
        tokenize: bool = False,
    ) -> None:
        self._metric, self._scoring = metric, Scoring(metric_names(metric), idf, vectors, tokenize)

    def compute_score(self, gts: Mapping, res: Mapping) -> tuple[Any, Any]:
        """The corpus's score and an array of the items', in the order of `gts`."""
        found = self._scoring.scores(align([given_texts(res, "res")], [given_texts(gts, "gts")]))
        corpus = [value / 100 for value in found.metrics.values()]
        items = [
            np.array([x.get(name, np.nan) for x in found.items]) / 100 for name in found.metrics
        ]
        return (corpus[0], items[0]) if len(corpus) == 1 else (corpus, items)

    def method(self) -> str:
        return self._metric


class Scoring:
    """Checked settings, for any number of corpora. The arguments are those of `score`."""

    def __init__(
        self,
        names: Sequence[str],
        idf: PathLike | IdfTable | None,
        vectors: PathLike | None,
        tokenize: bool,
        language: str = "",
        lowercase: bool = False,
        judges: JudgeModels | None = None,
        *,
        stem: bool = False,
    ) -> None:
        if stem and names and not set(names) & set(ROUGES):
            raise InputError(
                f"Only {', '.join(ROUGES)} compare stems, and none is asked for. Name them in the "
                "metrics, or do without stems. ROUGE-L is the COCO tools', which never stem."
            )
        self._stem = stem
        self._judges = judges or JudgeModels()
        self.names, self._vectors, self._tokenize = names, str(vectors or ""), tokenize
        self._language, self._lowercase = language and language_code(language), lowercase
        self._table = IdfTable.load(idf) if idf else None
        digest = self._table and hashlib.sha256(self._table.dumps().encode()).hexdigest()[:8]
        self._idf_name = f"table-{digest}" if digest else "references"
        for name in set(names) & set(JAVA_METRICS):
            java_metrics.check_installed(name)

    def scores(self, texts: Aligned) -> Scores:
        cut = CutTexts(texts, self._tokenisation(texts.references))
        corpus, statistics = self._sample(cut)
        notes = self._notes(cut)
        corpus = dict(corpus)
        items = scores_of_sums(statistics, 1)
        for name, found in java_scores(self.names, cut).items():
            corpus[name], items[name] = found
        columns_by_name = {"id": np.array(texts.ids, object)}
        columns_by_name |= {name: items[name] for name in self.names if name in items}
        metrics = {name: corpus[name] for name in self.names}
        return Scores(metrics, by_item(columns_by_name), self.signature(texts), notes)

    def sample(self, texts: Aligned) -> Sample:
        """The scores with each item's share of them, for a comparison."""
        if java := set(self.names) & set(JAVA_METRICS):
            raise InputError(f"{min(java)} cannot be resampled. Get it from nwsil score.")
        cut = CutTexts(texts, self._tokenisation(texts.references))
        self._notes(cut)
        return self._sample(cut)

    def expect(self, corpora: Iterable[Aligned]) -> None:
        """So that a file of vectors is read once, and not for each of these."""
        if not (is_file(self._vectors) and set(self.names) & set(VECTOR_METRICS)):
            return
        texts = {
            (how, text)
            for one in corpora
            for how in [self._tokenisation(one.references)]
            for text in itertools.chain(*one.outputs, *one.references)
        }
        expect_words((word for how, text in texts for word in how.words(text)), self._vectors)

    def idf_table(self, references: Sequence[Sequence[str]]) -> IdfTable:
        how = self._tokenisation(references)
        words = [list(map(how.words, group)) for group in references]
        return Ngrams([[]] * len(words), words).idf_table()._replace(tokenisation=str(how))

    def signature(self, texts: Aligned) -> str:
        fewest, most = (extreme(map(len, texts.references)) for extreme in (min, max))
        parts = {
            "nwsil": __version__,
            "tok": self._tokenisation(texts.references),
            "items": len(texts.ids),
            "outputs": len(texts.outputs[0]),
            "refs": most if fewest == most else f"{fewest}-{most}",
        }
        if set(self.names) & set(IDF_METRICS):
            parts["idf"] = self._idf_name
        if set(self.names) & set(VECTOR_METRICS):
            parts["vectors"] = Path(self._vectors).name or "wordllama-256"
            parts["numbers"] = "by-value"
        if "ROUGE-L" in self.names:
            parts["ROUGE-L"] = "coco"
        if set(self.names) & set(ROUGES):
            stems = "stem" if self._stem else "nostem"
            parts["rouge"] = f"rouge-score-{version('rouge-score')},{stems}"
        if set(self.names) & set(SACRE_METRICS):
            case = "lc" if self._lowercase else "mixed"
            parts["sacrebleu"] = f"{version('sacrebleu')},{self._bleu_tokenizer(texts)},{case}"
        if "Sentence-Similarity" in self.names:
            parts["encoder"] = Path(self._judges.encoder).name
        if "Perplexity" in self.names:
            parts["lm"] = Path(self._judges.language_model).name
        return "|".join(f"{name}:{value}" for name, value in parts.items())

    def _sample(self, texts: CutTexts) -> Sample:
        measure = Measure(
            partial(word_vectors, path=self._vectors),
            self._table,
            self._bleu_tokenizer(texts.raw),
            self._lowercase,
            self._stem,
            self._judges,
        )
        statistics = measure.statistics(self.names, texts)
        scores = corpus_scores(statistics)
        if set(self.names) & set(SET_METRICS):
            scores |= set_scores(self.names, list(itertools.chain(*texts.outputs)))
        return Sample(scores, statistics)

    def _tokenisation(self, references: Sequence[Sequence[str]]) -> WordRules:
        if not self._tokenize:
            return WordRules.NONE
        return WordRules.of(itertools.chain(*references), self._language)

    def _bleu_tokenizer(self, texts: Aligned) -> str:
        references = list(itertools.chain(*texts.references))
        return bleu_tokenizer([] if self._language else references, self._language)

    def _notes(self, cut: CutTexts) -> list[str]:
        """Logs and returns the caveats about these scores."""
        texts, how, names = cut.raw, cut.how, set(self.names)
        notes = []
        if empty := sum(map(cut.is_empty, itertools.chain(*texts.outputs))):
            notes.append(f"{empty} output(s) are empty. They score 0, and stay in the mean.")
        needs_items = names & set(IDF_METRICS) and not self._table
        if needs_items and (items := len(set(map(frozenset, texts.references)))) < _FEW_ITEMS:
            effect = "CIDEr is 0 and IDF masses are uniform" if items == 1 else "it is unreliable"
            notes.append(
                f"IDF comes from these {items} item(s) alone, counting equal references once, so "
                f"{effect}. Store a larger set's table with `nwsil score --references FILE "
                "--save-idf TABLE`, and add --idf TABLE."
            )
        if self._table and self._table.tokenisation not in ("", how):
            notes.append(
                f"The IDF table has tok:{self._table.tokenisation}, and these scores tok:{how}. "
                "Unless the two give the same words, make the table again with these settings."
            )
        suited = WordRules.of(itertools.chain(*texts.references))
        if suited is WordRules.CHARACTERS and how is not suited:
            notes.append(
                f"These references have few spaces, so tok:{how} takes a clause for a word. "
                "Without --no-tokenize and --language they are cut into characters."
            )
        if names & set(LIBRARY_ROUGES) and unread_share(texts.references) > _MOST_UNREAD:
            notes.append(
                "rouge-score reads only the letters a to z, and these references have others. "
                "ROUGE-1, ROUGE-2 and ROUGE-L read every script."
            )
        notes += judge_notes(names, texts, self._judges)
        for note in notes:
            logger.warning(note)
        return notes
