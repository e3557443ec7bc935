"""Line charts, as PNG or SVG files."""

import io
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from nwsil.evaluation.fonts import fonts_for

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")
_MARKERS = "os^vDP"
_MOST_MARKERS = 25
_REFERENCE_COLOURS = ("#000000", "#777777", "#AAAAAA")


class Line(NamedTuple):
    """A `reference` is drawn dashed and grey. `notes` stand beside the points."""

    label: str
    xs: Sequence[float]
    ys: Sequence[float]
    reference: bool = False
    notes: Sequence[str] = ()


class Panel(NamedTuple):
    x_label: str
    y_label: str
    lines: Sequence[Line]


def chart(title: str, panels: Sequence[Panel], kind: str = "png") -> bytes:
    """The panels two or three abreast, with one legend. Lines of one label look the same in all."""
    import matplotlib
    from matplotlib.figure import Figure

    columns, width, height = (3, 3.2, 2.1) if len(panels) > 4 else (min(len(panels), 2), 4.6, 3.4)
    rows = math.ceil(len(panels) / columns)
    lines = {line.label: line for panel in panels for line in panel.lines}
    colours, greys = itertools.cycle(_COLOURS), itertools.cycle(_REFERENCE_COLOURS)
    styles = {
        label: (marker + "--", next(greys)) if line.reference else (marker + "-", next(colours))
        for (label, line), marker in zip(lines.items(), itertools.cycle(_MARKERS), strict=False)
    }
    handles = {}
    settings: Any = {
        "text.parse_math": False,
        "font.size": 9,
        "font.family": fonts_for([title, *lines]),
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore"):
        figure = Figure((width * columns + 2, height * rows + 0.4), layout="constrained")
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            for line in panel.lines:
                (shape, colour), size = styles[line.label], 3.5 if len(line.xs) > 1 else 7
                size *= len(line.xs) <= _MOST_MARKERS
                drawn = axes.plot(line.xs, line.ys, shape, color=colour, markersize=size, lw=1.3)
                handles[line.label] = drawn[0]
                for note, *point in zip(line.notes, line.xs, line.ys, strict=False):
                    axes.annotate(note, point, (4, -9), textcoords="offset points", size=7)  # type: ignore[arg-type]
            axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
            axes.grid(alpha=0.25)
        figure.legend(list(handles.values()), list(handles), loc="outside right center")
        if title:
            figure.suptitle(title)
        picture = io.BytesIO()
        figure.savefig(picture, format=kind, dpi=110)
    return picture.getvalue()
