"""Transport plans as pictures: a ribbon from each word or sentence to those that it answers."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nwsil.evaluation.fonts import fonts_for

FAINTEST = 0.002  # A smaller share of the mass is the solver's rounding.
_WIDEST = 60  # Inches.


class Panel(NamedTuple):
    """`plan` and `similarity` are `[top, bottom]`, and `measure` names the latter."""

    title: str
    top: Sequence[str]
    bottom: Sequence[str]
    plan: np.ndarray
    similarity: np.ndarray
    measure: str


def picture(panels: Sequence[Panel], kind: str) -> bytes:
    """The panels one above the other, as a file of this `kind`."""
    import matplotlib
    from matplotlib.figure import Figure

    labels = [side for panel in panels for side in (panel.top, panel.bottom)]
    inches = max(0.105 * max(_rooms(side).sum() for side in labels), 4.5)
    settings: Any = {"text.parse_math": False, "svg.hashsalt": "nwsil"}
    settings["font.size"] = max(11 * min(_WIDEST / inches, 1), 1)
    settings["font.family"] = fonts_for([label for side in labels for label in side])
    with matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore"):
        figure = Figure((min(inches, _WIDEST) + 1, 2.9 * len(panels)), layout="constrained")
        for number, panel in enumerate(panels, 1):
            _draw(figure.add_subplot(len(panels), 1, number, xlim=(0, 1), ylim=(-0.2, 1.2)), panel)
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=130)
    return file.getvalue()


def visible(plan: np.ndarray) -> np.ndarray:
    """The indices of a plan's entries that are no rounding."""
    return np.argwhere(plan > min(FAINTEST, plan.max(initial=0) / 20) + 1e-9)


def _rooms(labels: Sequence[str]) -> np.ndarray:
    return np.array([max(len(label), 3) + 2 for label in labels])


def _draw(axes: Any, panel: Panel) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    plans = panel.plan, panel.plan.T
    shares = [rooms / rooms.sum() for rooms in map(_rooms, (panel.top, panel.bottom))]
    centres = [np.cumsum(share) - share / 2 for share in shares]
    # A word's ribbons lie side by side under it, and the heaviest word's fill its room.
    scale = 0.8 * min(
        (share / np.maximum(plan.sum(1), 1e-9)).min()
        for share, plan in zip(shares, plans, strict=True)
    )
    top, bottom = (
        centre[:, None] + scale * (np.cumsum(plan, 1) - plan - plan.sum(1, keepdims=True) / 2)
        for centre, plan in zip(centres, plans, strict=True)
    )
    colours = ScalarMappable(Normalize(0, 1), "viridis_r")
    heights = np.linspace(0, 1, 40)
    eased = heights**2 * (3 - 2 * heights)
    for i, j in sorted(visible(panel.plan), key=lambda at: panel.similarity[*at]):
        left = bottom[j, i] + eased * (top[i, j] - bottom[j, i])
        right = left + scale * panel.plan[i, j]
        colour = colours.to_rgba(panel.similarity[i, j])
        axes.fill_betweenx(heights, left, right, color=colour, alpha=0.85, linewidth=0)
    for labels, places, height in zip(
        (panel.top, panel.bottom), centres, (1.09, -0.11), strict=True
    ):
        for label, place in zip(labels, places, strict=True):
            axes.text(place, height, label, ha="center", va="center")
    axes.set_axis_off()
    axes.set_title(panel.title, fontweight="bold")
    axes.figure.colorbar(colours, ax=axes, label=panel.measure, shrink=0.75, aspect=14, pad=0.01)
