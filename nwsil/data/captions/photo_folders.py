"""Which photograph each caption belongs to, in folders as people have them."""

import collections
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from nwsil.data.captions.layouts import Images
from nwsil.data.captions.records import CaptionedImage, has_word, parse_captions
from nwsil.data.images.feature_files import bare_id
from nwsil.data.images.photographs import is_image
from nwsil.data.io.files import read_json, read_lines
from nwsil.data.io.location import SPLITS, data_files, split_named
from nwsil.data.outputs.alignment import examples
from nwsil.errors import InputError, logger

_BESIDE = (".txt", ".caption")
_LIST_NAME = re.compile(r"(?:.*[._-])?([a-z]+?)[_-]?(?:images|imgs|ids|list)?\.txt")


def captions_beside(photographs: Sequence[Path], root: Path) -> Images | None:
    """From a text file for each, with a caption on each line. None if most of them have none.

    A folder such as `val` says which split its photographs are in.
    """
    texts = {
        path.with_suffix(""): path
        for folder in {path.parent for path in photographs}
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in _BESIDE
    }
    found = {x: texts.get(x) or texts.get(x.with_suffix("")) for x in photographs}
    if 2 * sum(map(bool, found.values())) <= len(found):
        return None
    images: Images = {split: [] for split in SPLITS}
    bare = []
    for photograph, path in found.items():
        name = photograph.relative_to(root).as_posix()
        if not (lines := [x.strip() for x in read_lines(path) if has_word(x)] if path else []):
            bare.append(name)
            continue
        split = next(filter(None, map(split_named, name.split("/")[:-1])), "train")
        captions = parse_captions(lines, name, str(path))
        images[split].append(CaptionedImage(name, captions, None, str(path), str(photograph)))
    if bare:
        logger.warning("%s: skipped what has no caption, %s.", root, examples(bare, "image"))
    return images


def in_listed_splits(images: Images, folder: Path) -> Images:
    """By lists of names such as `Flickr_8k.devImages.txt`, if the captions name no splits."""
    by_id = {bare_id(image.id): image for image in images["train"]}
    lists: dict[str, tuple[Path, list[str]]] = {}
    for path in data_files(folder) if not (images["val"] or images["test"]) else ():
        if (name := _LIST_NAME.fullmatch(path.name.lower())) and (split := split_named(name[1])):
            ids = list(dict.fromkeys(bare_id(x.strip()) for x in read_lines(path) if x.strip()))
            if by_id.keys() & ids and lists.setdefault(split, (path, ids))[0] != path:
                raise InputError(
                    f"{lists[split][0]} and {path} both list the {split} images. Keep one."
                )
    if not lists:
        return images
    listed = {split: lists[split][1] if split in lists else [] for split in SPLITS}
    everything = {*itertools.chain(*listed.values())}
    if unlisted := [name for name in by_id if name not in everything]:
        if "train" in lists:
            logger.info("Left out what no split lists, %s.", examples(unlisted, "image"))
        else:
            listed["train"] = unlisted
    if bare := sorted(everything - by_id.keys()):
        logger.warning("%s: skipped what has no caption, %s.", folder, examples(bare, "image"))
    return {split: [by_id[x] for x in listed[split] if x in by_id] for split in SPLITS}


def with_files(images: Images, photographs: Sequence[Path], root: Path) -> Images:
    """With each one's `file` as a whole path, or empty if there is none.

    A name is a path from its captions' folder, or from `root`; or else a file's name anywhere.
    """
    by_id = collections.defaultdict(list)
    for path in photographs:
        by_id[bare_id(path.name).casefold()].append(path)
    sources = {_source(image) for image in every(images)}
    listed: dict[Path, Mapping[str, str]] = {}

    def find(image: CaptionedImage, name: str) -> Path | None:
        name = name.replace("\\", "/")
        for path in (_source(image).parent / name, root / name):
            if is_image(path) and os.path.isfile(path):
                return path
        found = by_id.get(bare_id(PurePosixPath(name).name).casefold(), [])
        if len(found) > 1:
            raise InputError(
                f"{image.source}: the image {name} could be {found[0]} or {found[1]}. "
                "Write its folder and its suffix too."
            )
        return found[0] if found else None

    def located(image: CaptionedImage) -> CaptionedImage:
        if not (path := find(image, image.file or image.id)):
            if not listed:
                listed.update({source: _coco_names(source) for source in sources})
            name = listed[_source(image)].get(image.id)
            path = find(image, name) if name else None
        return image._replace(file=str(path or ""))

    found = {split: list(map(located, some)) for split, some in images.items()}
    files = collections.defaultdict(set)
    for image in every(found):
        files[image.id].add(image.file)

    def named(image: CaptionedImage) -> CaptionedImage:
        """Each split's folder may have a 1.jpg of its own."""
        is_shared = image.file and len(files[image.id]) > 1
        name = Path(os.path.relpath(image.file, root)).as_posix() if is_shared else image.id
        return image._replace(id=name)

    return {split: list(map(named, some)) for split, some in found.items()}


def every(images: Mapping[str, Iterable[CaptionedImage]]) -> list[CaptionedImage]:
    return list(itertools.chain(*images.values()))


def _source(image: CaptionedImage) -> Path:
    return Path(re.sub(r", line \d+$", "", image.source))


def _coco_names(path: Path) -> dict[str, str]:
    """A file in COCO's layout has the images' names apart from their captions."""
    try:
        content = read_json(path) if ".json" in path.suffixes[-2:] else None
    except InputError:  # JSON lines may have that suffix too.
        return {}
    entries = content.get("images") if isinstance(content, dict) else None
    return {
        str(entry["id"]): str(entry["file_name"])
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and {"id", "file_name"} <= entry.keys()
    }
