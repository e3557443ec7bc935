"""The sentences that `nwsil generate` is to translate or restyle: plain lines, or records."""

import re
from pathlib import Path

from nwsil.data.io.files import parse_json, read_lines
from nwsil.data.io.tables import DELIMITED, RECORD_SUFFIXES, Record, read_records, suffix_of
from nwsil.data.pairs.columns import Columns
from nwsil.errors import InputError

_OBJECT = re.compile(r'\s*\{\s*".*\}\s*')


def read_sources(path: Path, columns: Columns = Columns()) -> list[str]:  # noqa: B008  (It is frozen.)
    """A record's source is in the field that `columns` name, or else in a usual one."""
    suffix, choices = suffix_of(path), (columns, Columns(), Columns("sentence"))
    is_records = suffix in RECORD_SUFFIXES and suffix not in DELIMITED
    lines = [] if is_records else list(read_lines(path))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]

    def is_column(name: str) -> bool:
        return any(choice.is_column(name) for choice in choices)

    header = re.split(r'[,;\t|"]', filled[0][1]) if filled and suffix in DELIMITED else []
    if is_records or any(map(is_column, header)):
        records = list(read_records(path, is_column))
    elif filled and all(_OBJECT.fullmatch(line) for _, line in filled):
        records = [Record(f"{path}, line {n}", parse_json(line, path, n)) for n, line in filled]
        if not any(map(is_column, [*records[0].fields, *records[0].fields.get("translation", ())])):
            return lines  # The sources are themselves JSON.
    else:
        return lines
    faults = []
    for choice in choices:
        try:
            return list(choice.sources(records))
        except InputError as error:
            faults.append(error)
    raise faults[1]
