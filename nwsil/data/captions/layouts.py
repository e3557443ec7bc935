"""Captions to train on, in any layout that the scorer reads."""

import re
from pathlib import Path

from nwsil.data.captions.json_lines import parse_objects
from nwsil.data.captions.records import CaptionedImage, has_word, parse_captions
from nwsil.data.io.location import SPLITS, data_files, split_named
from nwsil.data.outputs.alignment import examples
from nwsil.data.outputs.pairing import with_item_ids
from nwsil.data.outputs.texts import CAPTIONS, read_texts
from nwsil.data.records.names import folded
from nwsil.data.records.reading import RECORD_SUFFIXES, suffix_of
from nwsil.data.records.splits import split_of
from nwsil.errors import InputError, logger

_CAPTION_FILE = re.compile(r"caption|token|metadata|dataset|results|annotation")
_FILE_FIELDS = ("filename", "imagepath", "imagename", "imagefile", "image")

Images = dict[str, list[CaptionedImage]]
"""By split. Any may be empty."""


def caption_files(folder: Path) -> list[Path]:
    """The files that are named for a split or for captions, here or in a split's own folder."""
    inner = (
        x
        for x in folder.iterdir()
        if split_named(x.name) or re.fullmatch("annotations|flickr.*text", x.name.lower())
    )
    files = [path for place in (folder, *sorted(inner)) for path in data_files(place, deep=False)]
    files = [path for path in files if suffix_of(path) in (*RECORD_SUFFIXES, ".txt", ".token")]
    named = [path for path in files if _CAPTION_FILE.search(path.name.lower())]
    # Flickr8k comes with its captions' lemmas, and with people's ratings.
    named = [path for path in named if path.name.lower() == "flickr8k.token.txt"] or named
    return named or [path for path in files if path.parent == folder and _split_of(path)]


def read_images(paths: list[Path], noun: str = "image") -> Images:
    """By split: a record's `split`, or else its file's."""
    images: Images = {split: [] for split in SPLITS}
    sources: dict[str, Path] = {}
    for path in paths:
        for split, image in _images_of(path, noun):
            if sources.setdefault(split, path) != path:
                raise InputError(
                    f"{sources[split]} and {path} both hold {split} captions. Keep one, name each "
                    "for its split, or set data.dir to the one file to use."
                )
            images[split].append(image)
    return images


def _images_of(path: Path, noun: str) -> list[tuple[str, CaptionedImage]]:
    texts, where = with_item_ids(read_texts(path, CAPTIONS)), str(path)
    if texts.lined:
        raise InputError(f"{path} does not name its {noun}s. Give it an id or a file_name column.")
    captions: dict[tuple[str, str], list[str]] = {}
    objects, files = {}, {}
    for name, given, _, record, _ in texts.entries:
        word = next((value for field, value in record.items() if folded(field) == "split"), "")
        split = split_of(str(word or _split_of(path) or "train"), f"{where}, {noun} {name}")
        captions.setdefault((split, name), []).extend(filter(has_word, given))
        texts_by_field = {folded(x): value for x, value in record.items() if isinstance(value, str)}
        files[name] = next(filter(None, map(texts_by_field.get, _FILE_FIELDS)), "")
        if isinstance(record.get("objects"), list):
            objects[name] = parse_objects(record, f"{where}, {noun} {name}")
    if bare := [name for (_, name), given in captions.items() if not given]:
        logger.warning("%s: skipped what has no caption, %s.", path, examples(bare, noun))
    parsed = {key: parse_captions(x, key[1], where, noun) for key, x in captions.items() if x}
    return [
        (split, CaptionedImage(name, given, objects.get(name), where, files[name]))
        for (split, name), given in parsed.items()
    ]


def _split_of(path: Path) -> str | None:
    words = [*re.findall("[a-z]+", path.name.lower())]
    words += [path.parent.name] if path.name.lower().startswith("metadata.") else []
    return next(filter(None, map(split_named, words)), None)
