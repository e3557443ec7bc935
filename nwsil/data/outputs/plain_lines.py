"""Lines of text that begin with an id, as those of Flickr's token files do."""

import re

from nwsil.errors import InputError

_FILE = r"\.(?:jpe?g|png|gif|bmp|webp|tiff?|wav|mp3|flac|ogg|mp4|avi|mov|mkv|webm|npy)"
# A file's name, any number of the caption after `#` or in a cell of its own, and the caption.
_NAMED = re.compile(
    rf'\s*"?((?:[^\s,;|"]+?|[^\t,;|"]+?(?=\.\w+(?:#\d+)?"?[\t,;|])){_FILE})(?:#\d+)?"?'
    r"(?:\s*[\t|]\s*\d+(?=\s*[\t|]))?(?: *[\t,;|:]| |$)\s*(.*)",
    re.IGNORECASE,
)
_TABBED = re.compile(r"([^\s]+) *\t([^\t]*)")
_ANY_FILE = re.compile(rf"\w{_FILE}\b", re.IGNORECASE)
_HEADER = re.compile(r"[\w ]{1,30}(?:[\t,;|][\w ]{1,30}){1,2}")


def begins_with_file_name(line: str) -> bool:
    return bool(_NAMED.fullmatch(line))


def named_lines(lines: list[tuple[int, str]], source: str) -> dict[int, tuple[str, str]]:
    """By line number, each id and text; or nothing, if most filled `lines` are text alone."""

    def most(found: list) -> bool:
        return 2 * sum(map(bool, found)) > len(lines)

    has_files = most([_ANY_FILE.search(line) for _, line in lines])
    if not has_files and not most(["\t" in line.strip() for _, line in lines]):
        return {}
    if has_files and _HEADER.fullmatch(lines[0][1].strip()):
        lines = lines[1:]
    found = {}
    for number, line in lines:
        match = _NAMED.fullmatch(line) if has_files else _TABBED.fullmatch(line.rstrip(" "))
        if not match or "\t" in match[2].strip() or (has_files and _ANY_FILE.search(match[2])):
            raise InputError(
                f"Most lines of {source} hold {'a file name' if has_files else 'a tab'}, but line "
                f"{number} is not an id followed by one text. Save it as .tsv or .csv, with a "
                "header such as id, caption; or keep one text alone on each line."
            )
        text = match[2].strip()
        quoted = "," in line[: match.start(2)] and len(text) > 1 and text[0] == text[-1] == '"'
        found[number] = match[1], text[1:-1].replace('""', '"') if quoted else text
    return found
