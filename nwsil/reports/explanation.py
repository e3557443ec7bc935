"""The transport plan between two sentences, word by word."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nwsil.data.io.storage import PathLike, write_atomically
from nwsil.data.tokenizers.languages import WordRules, english_vectors_note
from nwsil.data.tokenizers.treebank import UNKNOWN
from nwsil.data.vectors import word_vectors
from nwsil.errors import InputError, logger
from nwsil.evaluation.fonts import fonts_for
from nwsil.evaluation.idf import IdfTable
from nwsil.rewards.wasserstein import word_masses
from nwsil.tables import Table, as_text
from nwsil.transport.solvers import stacked_ipot

_LONGEST = 80
_FAINTEST = 0.002  # Less mass is the solver's rounding.
_FORMATS = ("png", "svg", "pdf")


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `explain` returns. A notebook shows its picture, and `print` its table.

    Attributes:
      hypothesis: its words.
      reference: its words.
      plan: `[hypothesis, reference]` masses, which sum to 1.
      cosine: of each pair of words.
    """

    hypothesis: list[str]
    reference: list[str]
    plan: np.ndarray
    cosine: np.ndarray

    @property
    def score(self) -> float:
        """The Wasserstein reward, times 100."""
        return float(100 * (self.plan * self.cosine).sum())

    def save(self, path: PathLike) -> None:
        """Writes the picture as PNG, SVG or PDF, by the file's suffix."""
        if (kind := Path(path).suffix.lower()[1:]) not in _FORMATS:
            raise InputError(f"{path} must end in one of: .{', .'.join(_FORMATS)}.")
        write_atomically(path, self._picture(kind))

    def __repr__(self) -> str:
        rows = [["Word", "Goes to", "Mass", "Cosine", "Points"]]
        for i, j in np.argwhere(self.plan > _FAINTEST):
            mass, cosine = self.plan[i, j], self.cosine[i, j]
            numbers = f"{mass:.3f}", f"{cosine:.2f}", f"{100 * mass * cosine:.1f}"
            rows.append([self.hypothesis[i], self.reference[j], *numbers])
        return as_text(Table(f"Wasserstein reward: {self.score:.1f}", rows, labels=2))

    def _repr_png_(self) -> bytes:
        return self._picture("png")

    def _picture(self, kind: str) -> bytes:
        import matplotlib
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import Normalize
        from matplotlib.figure import Figure

        sides = (self.hypothesis, self.plan), (self.reference, self.plan.T)
        rooms = [np.array([max(len(word), 3) + 2 for word in words]) for words, _ in sides]
        centres = [(np.cumsum(room) - room / 2) / room.sum() for room in rooms]
        inches = max(0.105 * max(room.sum() for room in rooms), 4.5)
        # A word's ribbons lie side by side under it, and the heaviest word's fill its room.
        scale = 0.8 * min(
            (room / room.sum() / np.maximum(plan.sum(1), 1e-9)).min()
            for room, (_, plan) in zip(rooms, sides, strict=True)
        )
        top, bottom = (
            centre[:, None] + scale * (np.cumsum(plan, 1) - plan - plan.sum(1, keepdims=True) / 2)
            for centre, (_, plan) in zip(centres, sides, strict=True)
        )
        colours = ScalarMappable(Normalize(0, 1), "viridis_r")
        heights = np.linspace(0, 1, 40)
        eased = heights**2 * (3 - 2 * heights)
        settings = {"text.parse_math": False, "font.size": 11, "svg.hashsalt": "nwsil"}
        settings["font.family"] = fonts_for(self.hypothesis + self.reference)
        with matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
            figure = Figure((inches + 1, 2.9), layout="constrained")
            axes = figure.add_subplot(xlim=(0, 1), ylim=(-0.2, 1.2))
            for i, j in sorted(np.argwhere(self.plan > _FAINTEST), key=lambda at: self.cosine[*at]):
                left = bottom[j, i] + eased * (top[i, j] - bottom[j, i])
                colour, right = colours.to_rgba(self.cosine[i, j]), left + scale * self.plan[i, j]
                axes.fill_betweenx(heights, left, right, color=colour, alpha=0.85, linewidth=0)
            for (words, _), places, height in zip(sides, centres, (1.09, -0.11), strict=True):
                for word, place in zip(words, places, strict=True):
                    axes.text(place, height, word, ha="center", va="center")
            axes.set_axis_off()
            axes.set_title(f"Wasserstein reward {self.score:.1f}", fontweight="bold")
            figure.colorbar(colours, ax=axes, label="cosine", shrink=0.75, aspect=14, pad=0.01)
            figure.savefig(picture := io.BytesIO(), format=kind, dpi=130)
        return picture.getvalue()


def explain(
    hypothesis: str,
    reference: str,
    *,
    idf: PathLike | IdfTable | None = None,
    vectors: PathLike | None = None,
    language: str = "",
) -> Explanation:
    """Which words of `hypothesis` answer which of `reference`, and how well.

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
    xs, ys = sides = how.words(hypothesis), how.words(reference)
    for name, words in zip(("hypothesis", "reference"), sides, strict=True):
        if not 0 < len(words) <= _LONGEST:
            raise InputError(f"The {name} has {len(words)} words. Give it from 1 to {_LONGEST}.")
    if not vectors and (note := english_vectors_note(sides, "Give --vectors", language)):
        logger.warning(note)
    table = IdfTable.load(idf) if idf else None
    a, b = (word_masses(np.ones(len(w), bool), table and table.weights(w)) for w in sides)  # type: ignore[arg-type]
    rows = word_vectors(xs + ys, vectors or "")
    same = (np.array(xs)[:, None] == ys) & (np.array(ys) != UNKNOWN)
    cosine = np.where(same, 1, rows[: len(xs)] @ rows[len(xs) :].T)
    plan = np.array(stacked_ipot(1 - cosine, a, b).plan)
    return Explanation(xs, ys, _uncrossed(_uncrossed(plan, xs).T, ys).T, cosine)


def _uncrossed(plan: np.ndarray, words: list[str]) -> np.ndarray:
    """The solver splits mass evenly among a word's copies. In order it costs the same."""
    for word in set(words):
        rows = [row for row, other in enumerate(words) if other == word]
        starts = np.cumsum([0, *plan[rows].sum(1)])[:, None]
        ends = np.cumsum([0, *plan[rows].sum(0)])
        overlap = np.minimum(starts[1:], ends[1:]) - np.maximum(starts[:-1], ends[:-1])
        plan[rows] = np.maximum(overlap, 0)
    return plan
