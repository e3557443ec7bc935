"""Filled rating sheets, as means, intervals and agreement."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from nwsil.data.io.files import check_version, read_json
from nwsil.data.records.tables import read_table
from nwsil.errors import InputError, intact
from nwsil.evaluation.agreement import exact_agreement, ordinal_alpha
from nwsil.reports.rating_sheet import FORMAT_VERSION
from nwsil.tables import Table

_RATING = re.compile(r"([1-5])(?:[.,]0*)?")


def summarise(key_path: Path, sheets: Sequence[Path]) -> dict[str, Any]:
    """Plain values. An item's rating is the mean of its raters', and intervals are over items."""
    key = read_json(key_path)
    with intact(key_path):
        check_version(key_path, key["format_version"], FORMAT_VERSION)
        uses = {code: list(map(tuple, text["uses"])) for code, text in key["texts"].items()}
        rated: dict[str, dict[str, float]] = {name: {} for name in key["systems"]}
    filled: dict[tuple, Path] = {}
    for path in sheets:
        # Each rater's sheet has its own order, so equal lists are copies.
        if (ratings := tuple(_read_sheet(path, uses, key_path).items())) in filled:
            raise InputError(
                f"{path} is a copy of {filled[ratings]}. Name each rater's sheet once."
            )
        filled[ratings] = path
    counts = {code: np.zeros(5) for code in uses}
    for code, rating in itertools.chain(*filled):
        counts[code][rating - 1] += 1
    with intact(key_path):
        for code, votes in counts.items():
            for system, item in uses[code] if votes.any() else ():
                rated[system][item] = float(np.average(range(1, 6), weights=votes))
        first = next(iter(rated.values()))
    systems = []
    for name, items in rated.items():
        entry = {"name": name, "items": len(items), **_mean(list(items.values()))}
        if items is not first:
            gains = [items[item] - first[item] for item in items if item in first]
            entry["difference"] = _mean(gains) | {"p": _p_value(gains)}
        systems.append(entry)
    table = np.array(list(counts.values()))
    return {
        "raters": len(sheets),
        "ratings": int(table.sum()),
        "unrated": int(len(sheets) * len(table) - table.sum()),
        "alpha": ordinal_alpha(table),
        "exact_agreement": exact_agreement(table),
        "systems": systems,
    }


def rating_tables(summary: Mapping[str, Any]) -> list[Table]:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.2f}"

    def cell(entry: Mapping[str, Any] | None) -> str:
        if not entry:
            return ""
        ends = f" [{', '.join(map(number, entry['interval']))}]" if entry["interval"] else ""
        return number(entry["mean"]) + ends + (f" p={entry['p']:.3f}" if entry.get("p") else "")

    systems = summary["systems"]
    rows = [[x["name"], str(x["items"]), cell(x), cell(x.get("difference"))] for x in systems]
    header = ["System", "Items", "Rating", f"Less {systems[0]['name']}"]
    counts = [str(summary[name]) for name in ("raters", "ratings", "unrated")]
    agreement = [
        ["Raters", "Ratings", "Left blank", "Krippendorff's alpha", "Equal pairs"],
        [*counts, number(summary["alpha"]), number(summary["exact_agreement"])],
    ]
    return [
        Table("Ratings from 1 to 5, with 95% intervals", [header, *rows]),
        Table("Agreement between raters", agreement, labels=0),
    ]


def _read_sheet(path: Path, codes: Collection[str], key_path: Path) -> dict[str, int]:
    ratings, seen = {}, set()
    # Excel's plain CSV is not UTF-8, which harms only the text, and that is not read.
    for line, row in read_table(path, ("code", "rating"), repair=True):
        code, where = row["code"].lower(), f"{path}, line {line}"
        if not code and not row["rating"]:
            continue
        if code not in codes:
            raise InputError(
                f"{where}: the code {code!r} is not in {key_path}. Use the key that was made with "
                "this sheet, and remove any rows that were added."
            )
        if code in seen:
            raise InputError(f"{where} repeats the code {code}. Keep each rater in one file.")
        seen.add(code)
        if match := _RATING.fullmatch(row["rating"]):
            ratings[code] = int(match[1])
        elif row["rating"]:
            raise InputError(
                f"{where}: the rating is {row['rating']!r}. Write 1, 2, 3, 4 or 5, or nothing."
            )
    if not ratings:
        raise InputError(f"{path} has no ratings yet. Leave it out, or have it filled.")
    return ratings


def _mean(values: list[float]) -> dict[str, Any]:
    mean = float(np.mean(values)) if values else None
    if mean is None or len(values) < 2:
        return {"mean": mean, "interval": None}
    reach = float(stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5)
    return {"mean": mean, "interval": [mean - reach, mean + reach]}


def _p_value(gains: list[float]) -> float | None:
    return float(stats.ttest_1samp(gains, 0).pvalue) if len(set(gains)) > 1 else None
