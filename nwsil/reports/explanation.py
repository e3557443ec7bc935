"""The transport plans between two texts, word by word or sentence by sentence."""

import textwrap
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nwsil import limits
from nwsil.data.io.storage import PathLike, write_atomically
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.sentence_splitting import split_sentences
from nwsil.data.vectors import expect_words, word_vectors
from nwsil.errors import InputError
from nwsil.evaluation.idf import IdfTable
from nwsil.evaluation.metrics.captions import unmatchable
from nwsil.evaluation.metrics.split_texts import SplitTexts
from nwsil.evaluation.metrics.wasserstein_f import Comparison
from nwsil.reports import ribbons
from nwsil.rewards.matching import normalised_masses, word_cosines
from nwsil.tables import Table, as_text
from nwsil.transport.numpy_ipot import numpy_ipot

_LONGEST = 80  # Words of a text whose words are drawn one by one.
_LABEL = 28  # Characters.
_FORMATS = ("png", "svg", "pdf")
_EQUAL_MASSES = IdfTable(1, {})


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `explain` returns. A notebook shows its picture, and `print` its tables.

    Attributes:
      hypothesis: its words. For Wasserstein-F between texts of several sentences, those.
      reference: likewise.
      plan: `[hypothesis, reference]` masses. For the Wasserstein reward they sum to 1.
      cosine: of each pair. For Wasserstein-F it is their similarity in context.
      metric: "Wasserstein" or "Wasserstein-F".
      wasserstein_f: the explanation of that metric, beside the Wasserstein reward's.
    """

    hypothesis: list[str]
    reference: list[str]
    plan: np.ndarray
    cosine: np.ndarray
    _: KW_ONLY
    metric: str = "Wasserstein"
    wasserstein_f: "Explanation | None" = None

    @property
    def score(self) -> float:
        """The metric, times 100."""
        return float(100 * (self.plan * self.cosine).sum())

    def save(self, path: PathLike) -> None:
        """Writes the picture as PNG, SVG or PDF, by the file's suffix."""
        if (kind := Path(path).suffix.lower()[1:]) not in _FORMATS:
            raise InputError(f"{path} must end in one of: .{', .'.join(_FORMATS)}.")
        write_atomically(path, ribbons.picture(self._panels(), kind))

    def __repr__(self) -> str:
        return "\n\n".join(map(_table, self._panels()))

    def _repr_png_(self) -> bytes:
        return ribbons.picture(self._panels(), "png")

    def _panels(self) -> list[ribbons.Panel]:
        is_f = self.metric == "Wasserstein-F"
        title = f"{self.metric if is_f else 'Wasserstein reward'}: {self.score:.1f}"
        sides = [list(map(_label, side)) for side in (self.hypothesis, self.reference)]
        measure = "similarity" if is_f else "cosine"
        own = ribbons.Panel(title, sides[0], sides[1], self.plan, self.cosine, measure)
        return [own, *(self.wasserstein_f._panels() if self.wasserstein_f else [])]


def _label(member: str) -> str:
    return textwrap.shorten(member, _LABEL, placeholder=" ...") if " " in member else member


def _table(panel: ribbons.Panel) -> str:
    member = "Sentence" if any(" " in label for label in (*panel.top, *panel.bottom)) else "Word"
    rows = [[member, "Goes to", "Mass", panel.measure.capitalize(), "Points"]]
    for i, j in ribbons.visible(panel.plan):
        mass, similarity = panel.plan[i, j], panel.similarity[i, j]
        numbers = f"{mass:.3f}", f"{similarity:.2f}", f"{100 * mass * similarity:.1f}"
        rows.append([panel.top[i], panel.bottom[j], *numbers])
    return as_text(Table(panel.title, rows, labels=2))


def explain(
    hypothesis: str,
    reference: str,
    *,
    idf: PathLike | IdfTable | None = None,
    vectors: PathLike | None = None,
    language: str = "",
) -> Explanation:
    """Which parts of `hypothesis` answer which of `reference`, and how well.

    It explains the Wasserstein reward, with Wasserstein-F as its `wasserstein_f`. Past 80 words it
    explains Wasserstein-F alone.

    Args:
      hypothesis: raw text.
      reference: raw text.
      idf: a table from `idf_table`, or its file, for IDF masses in place of uniform ones.
      vectors: as in `score`.
      language: as in `score`.

    >>> explain("a sofa", "a couch").score > explain("a zebra", "a couch").score
    True
    """
    how = WordRules.of([hypothesis, reference], language)
    for name, text in (("hypothesis", hypothesis), ("reference", reference)):
        limits.check_scored(text, f"The {name}")
        if not how.words(text):
            raise InputError(f"The {name} has 0 words. Give it some.")
    table = IdfTable.load(idf) if idf else _EQUAL_MASSES
    xs, ys = how.words(hypothesis), how.words(reference)
    expect_words(xs + ys, str(vectors or ""))
    by_f = _explain_f(hypothesis, reference, how, table, vectors or "")
    if max(len(xs), len(ys)) > _LONGEST:
        return by_f
    return replace(_explain_words(xs, ys, table, vectors or ""), wasserstein_f=by_f)


def _explain_words(xs: list[str], ys: list[str], table: IdfTable, vectors: PathLike) -> Explanation:
    a, b = (normalised_masses(np.ones(len(words)), table.weights(words)) for words in (xs, ys))
    rows = word_vectors(xs + ys, vectors)
    same = np.array(unmatchable(xs))[:, None] == ys
    cosine = word_cosines(rows[: len(xs)], rows[len(xs) :], same)
    [plan] = numpy_ipot(1 - cosine[None], a[None], b[None], beta=0.5, iterations=1500)
    return Explanation(xs, ys, _uncrossed(_uncrossed(plan, xs).T, ys).T, cosine)


def _explain_f(
    hypothesis: str, reference: str, how: WordRules, table: IdfTable, vectors: PathLike
) -> Explanation:
    xs, ys = split_sentences(hypothesis, how), split_sentences(reference, how)
    sides = [xs.changed(unmatchable), ys]
    texts = SplitTexts(sides, partial(word_vectors, path=vectors), table)
    comparison = Comparison(texts, np.array([0]), np.array([1]))
    if len(xs) == len(ys) == 1:
        matchings = comparison.word_matchings()
        members = xs[0], ys[0]
    else:
        matchings = comparison.sentence_matchings(comparison.earned_by_pairs())
        members = list(map(" ".join, xs)), list(map(" ".join, ys))
    plan = similarity = np.zeros((len(members[0]), len(members[1])))
    for _, found in matchings:  # There is none if the texts have nothing in common.
        similarity = found.similarity[0]
        # Scaled by precision, recall and topic, so that the points add up to the score.
        scale = comparison.scores()[0] / max(found.earned.sum(), 1e-9)
        plan = np.where(similarity > 0, found.plan[0] * scale, 0)
    return Explanation(*members, plan, similarity, metric="Wasserstein-F")


def _uncrossed(plan: np.ndarray, words: list[str]) -> np.ndarray:
    """The solver splits mass evenly among a word's copies. In order it costs the same."""
    for word in set(words):
        rows = [row for row, other in enumerate(words) if other == word]
        starts = np.cumsum([0, *plan[rows].sum(1)])[:, None]
        ends = np.cumsum([0, *plan[rows].sum(0)])
        overlap = np.minimum(starts[1:], ends[1:]) - np.maximum(starts[:-1], ends[:-1])
        plan[rows] = np.maximum(overlap, 0)
    return plan
