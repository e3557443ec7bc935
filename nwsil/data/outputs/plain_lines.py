"""Lines of text that begin with an id, as those of Flickr's token files do."""

import re

from nwsil.data.io.storage import PathLike
from nwsil.data.records.reading import DELIMITED, Record, Records, suffix_of
from nwsil.data.records.tables import IsColumn
from nwsil.errors import InputError

_FILE = r"\.(?:jpe?g|png|gif|bmp|webp|tiff?|wav|mp3|flac|ogg|mp4|avi|mov|mkv|webm|npy)"
# A file's name, any number of the caption after `#` or in a cell of its own, and the caption.
# One name in Flickr8k ends in `.jpg.1`.
_NAMED = re.compile(
    rf'\s*"?((?:[^\s,;|"]+?|[^\t,;|"]+?(?=\.\w+(?:#\d+)?"?[\t,;|])){_FILE}(?:\.\d)?)(?:#\d+)?"?'
    r"(?:\s*[\t|]\s*\d+(?=\s*[\t|]))?(?: *[\t,;|:]| |$)\s*(.*)",
    re.IGNORECASE,
)
_TABBED = re.compile(r"([^\s]+) *\t([^\t]*)")
_ANY_FILE = re.compile(rf"\w{_FILE}\b", re.IGNORECASE)
_HEADER = re.compile(r"[\w ]{1,30}(?:[\t,;|][\w ]{1,30}){1,2}")


def named_lines(text: list[str], source: PathLike, is_column: IsColumn) -> Records | None:
    """None if most filled lines are text alone, or if the file is JSON or a table with a header."""
    lines = [(number, line) for number, line in enumerate(text, 1) if line.strip()]
    first, suffix = lines[0][1] if lines else "", suffix_of(source)

    def most(found: list) -> bool:
        return 2 * sum(map(bool, found)) > len(lines)

    is_table = suffix in DELIMITED or ("\t" in first and all(map(is_column, first.split("\t"))))
    if first.lstrip()[:1] in "[{" or (is_table and not _NAMED.fullmatch(first)):
        return None
    has_files = most([_ANY_FILE.search(line) for _, line in lines])
    if not has_files and not most(["\t" in line.strip() for _, line in lines]):
        return None
    if has_files and _HEADER.fullmatch(first.strip()):
        lines = lines[1:]
    found = []
    for number, line in lines:
        match = _NAMED.fullmatch(line) if has_files else _TABBED.fullmatch(line.rstrip(" "))
        if not match or "\t" in match[2].strip() or (has_files and _ANY_FILE.search(match[2])):
            raise InputError(
                f"Most lines of {source} hold {'a file name' if has_files else 'a tab'}, but line "
                f"{number} is not an id followed by one text. Save it as .tsv or .csv, with a "
                "header such as id, caption; or keep one text alone on each line."
            )
        own = match[2].strip()
        quoted = "," in line[: match.start(2)] and len(own) > 1 and own[0] == own[-1] == '"'
        own = own[1:-1].replace('""', '"') if quoted else own
        found.append(Record.of(f"{source}, line {number}", own, match[1]))
    return Records(str(source), found, "lines")
