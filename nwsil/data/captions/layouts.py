"""Captions to train on, in any layout that the scorer reads."""

import hashlib
import re
import reprlib
from pathlib import Path

from nwsil.data.captions.json_lines import parse_objects
from nwsil.data.captions.records import CaptionedImage, parse_captions
from nwsil.data.io.location import SPLIT_NAMES, SPLITS
from nwsil.data.io.tables import RECORD_SUFFIXES, suffix_of
from nwsil.data.outputs.pairing import with_item_ids
from nwsil.data.outputs.texts import REFERENCE_FIELDS, folded, read_texts
from nwsil.errors import InputError, logger

_SPLIT_OF = {word: split for split, words in SPLIT_NAMES.items() for word in words}
_SPLIT_OF |= {"restval": "train", "development": "train", "evaluation": "test"}  # Clotho's too.
_CAPTION_FILE = re.compile(r"caption|token|metadata|dataset|results|annotation")
_MOST_CUT = 1000


def caption_files(folder: Path) -> list[Path]:
    """Those that are named for a split or for captions, here or in a split's own folder."""
    places = [folder, *(x for x in sorted(folder.iterdir()) if x.is_dir() and _is_searched(x))]
    files = [
        path
        for place in places
        for path in sorted(place.iterdir())
        if suffix_of(path) in (*RECORD_SUFFIXES, ".txt", ".token") and path.name[0] != "."
    ]
    named = [path for path in files if _CAPTION_FILE.search(path.name.lower())]
    return named or [path for path in files if path.parent == folder and _split_of(path)]


def read_images(paths: list[Path]) -> dict[str, list[CaptionedImage]]:
    """By split: a record's `split`, or else its file's. A missing split is cut from train."""
    images: dict[str, list[CaptionedImage]] = {split: [] for split in SPLITS}
    sources: dict[str, Path] = {}
    for path in paths:
        for split, image in _images_of(path):
            if sources.setdefault(split, path) != path:
                raise InputError(
                    f"{sources[split]} and {path} both hold {split} captions. Keep one, name each "
                    "for its split, or set data.dir to the one file to use."
                )
            images[split].append(image)
    missing, train = [split for split in SPLITS[1:] if not images[split]], images["train"]
    size = min(max(len(train) // 10, 1), _MOST_CUT)
    if missing and len(train) > size * len(missing):
        logger.warning("Cut %d images from train for %s.", size, " and for ".join(missing))
        train.sort(key=lambda image: hashlib.sha256(ascii(image.id).encode()).digest())
        for split in missing:
            images[split], train[:] = train[:size], train[size:]
    return images


def _images_of(path: Path) -> list[tuple[str, CaptionedImage]]:
    texts, where = with_item_ids(read_texts(path, REFERENCE_FIELDS)), str(path)
    if texts.lined:
        raise InputError(f"{path} does not name its images. Give it an id or a file_name column.")
    captions: dict[tuple[str, str], list[str]] = {}
    objects = {}
    for name, given, _, record, _ in texts.entries:
        fields = {folded(field): value for field, value in record.items()}
        word = fields.get("split", _split_of(path) or "train")
        if not (split := _SPLIT_OF.get(str(word).lower())):
            raise InputError(
                f"{where}, image {name}: the split is {reprlib.repr(word)}. "
                "Use train, restval, val or test."
            )
        captions.setdefault((split, name), []).extend(given)
        if isinstance(record.get("objects"), list):
            objects[name] = parse_objects(record, f"{where}, image {name}")
    return [
        (split, CaptionedImage(name, parse_captions(given, name, where), objects.get(name), where))
        for (split, name), given in captions.items()
    ]


def _split_of(path: Path) -> str | None:
    words = [*re.findall("[a-z]+", path.name.lower())]
    words += [path.parent.name.lower()] * path.name.lower().startswith("metadata.")
    return next((_SPLIT_OF[word] for word in words if word in _SPLIT_OF), None)


def _is_searched(folder: Path) -> bool:
    return folder.name.lower() in (*_SPLIT_OF, "annotations")
