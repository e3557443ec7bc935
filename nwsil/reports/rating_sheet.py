"""Blinded, shuffled sheets for people to rate sentences on (Zhang et al., 2020, appendix C)."""

import csv
import hashlib
import io
import itertools
import json
import random
from collections.abc import Sequence
from pathlib import Path

from nwsil.data.io.files import digest_of, write_json
from nwsil.data.io.storage import write_atomically
from nwsil.errors import InputError
from nwsil.reports.systems import System
from nwsil.tables import one_line

FORMAT_VERSION = 1
KEY_FILE = "key.json"
RUBRIC = (
    "Rate how readable and meaningful each text is, from 1 to 5, in the column 'rating'.",
    "5 (best): consistent and informative, with correct grammar.",
    "4: makes sense, with correct grammar.",
    "3: mostly meaningful, with a small error of grammar.",
    "2: takes a while to understand, and has errors of grammar.",
    "1 (worst): meaningless or unreadable.",
)
_LETTERS = "bcdfghjkmnpqrstvwxz"  # No spreadsheet takes such a code for a number, date or word.


def write_sheets(
    systems: Sequence[System], folder: Path, *, items: int, raters: int, seed: int
) -> list[Path]:
    """A sheet for each rater, all with the same texts in their own order, and last the key.

    A text that several systems wrote is rated once. A system's seeds take turns over the items.
    """
    sheets = [folder / f"rater{number}.csv" for number in range(1, raters + 1)]
    if taken := [path for path in (*sheets, folder / KEY_FILE) if path.exists()]:
        raise InputError(f"{taken[0]} exists, and ratings may depend on it. Choose another --out.")
    rng, ids = random.Random(seed), systems[0].seeds[0].ids
    uses: dict[str, list[list[str]]] = {}
    for turn, item in enumerate(rng.sample(range(len(ids)), min(items, len(ids)))):
        for name, seeds in systems:
            text = one_line(seeds[turn % len(seeds)].texts[item])
            uses.setdefault(text, []).append([name, ids[item]])
    salt = digest_of([seed, uses])
    codes = {_code(salt, text): text for text in uses}
    texts = {code: {"text": text, "uses": uses[text]} for code, text in codes.items()}
    key = {"format_version": FORMAT_VERSION, "systems": [x.name for x in systems], "texts": texts}
    write_json(folder / KEY_FILE, key)
    for path in sheets:
        write_atomically(path, _sheet(rng.sample(sorted(codes.items()), len(codes))))
    return [*sheets, folder / KEY_FILE]


def _code(salt: str, text: str) -> str:
    digest = hashlib.sha256(json.dumps([salt, text]).encode()).digest()
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest[:10])


def _sheet(rows: list[tuple[str, str]]) -> str:
    writer = csv.writer(content := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerow(["code", "text", "rating", "rubric"])
    for row, rule in itertools.zip_longest(rows, RUBRIC):
        code, text = row or ("", "")
        writer.writerow([code, _inert(text or "(empty)") if row else "", "", rule or ""])
    return "\ufeff" + content.getvalue()  # Without the mark, Excel misreads UTF-8.


def _inert(text: str) -> str:
    """A spreadsheet would run "=..." as a formula, and turn "3/4" into a date."""
    return text if text[0].isalpha() or (text[0] == "(" and text[1:2].isalpha()) else f"'{text}"
