"""Captions whose images are files: found, encoded, and dealt into splits that share none."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nwsil.data.captions import demo_pictures
from nwsil.data.captions.layouts import Images
from nwsil.data.captions.load import caption_place, read_captions
from nwsil.data.captions.photo_folders import captions_beside, every, in_listed_splits, with_files
from nwsil.data.captions.records import CaptionData, checked_splits
from nwsil.data.images.copies import has_copy
from nwsil.data.images.input_format import InputFormat
from nwsil.data.images.photographs import SUFFIXES, images_in
from nwsil.data.images.regions import Regions, of_table
from nwsil.data.io.digests import content_digest, note_read
from nwsil.data.io.location import SPLITS, demo_notice, listing, name_of
from nwsil.data.io.storage import expand_home
from nwsil.data.outputs.alignment import examples
from nwsil.data.records.splits import cut_missing
from nwsil.errors import InputError, logger
from nwsil.tasks.captions import encoders
from nwsil.tasks.captions.encoders import Encoded, Encoder

AUTO, NONE = "auto", "none"
_MOST_LOST = 0.05  # Of the captioned images.
_EXPLAINED = 5


class Found(NamedTuple):
    """Captioned images with their files. One whose file is missing has none."""

    images: Images
    name: str
    root: Path | None  # None for the demo set.
    notice: str = ""

    @property
    def training_images(self) -> int:
        """Before any held-out split is cut from them."""
        return len(self.images["train"])


class Photographs(NamedTuple):
    """`files` and `places` are by split. The places are rows of `table`, `[images, regions, dim]`.

    `digests` are of the files' content, as features differ by rounding between machines.
    """

    data: CaptionData
    encoder: Encoder
    table: np.ndarray
    files: dict[str, list[Path]]
    places: dict[str, np.ndarray]
    digests: dict[str, str]
    training_images: int  # As `Found` counts them.

    @property
    def form(self) -> InputFormat:
        return InputFormat((), self.encoder.width, self.encoder.extractor)

    def regions(self, split: str) -> Regions:
        return of_table(self.table, self.places[split])

    def summaries(self, split: str) -> np.ndarray:
        return self.table[self.places[split], 0]


def find_photographs(directory: str, name: str, folder: str, *, needed: bool) -> Found | None:
    """The captions of `directory` or `$NWSIL_DATA/name`, with their images there or in `folder`.

    Unless they are `needed`, it is None where most of the images are missing.
    """
    if not (place := caption_place(directory, name, downloads=bool(folder))):
        if not needed:
            return None
        notice = demo_notice(demo_pictures.NOTICE, directory)
        return Found(demo_pictures.demo_pictures(), "demo", None, notice)
    if place.is_file() and not needed:  # Its folder may be a whole home.
        return None
    home = place if place.is_dir() else place.parent
    root = expand_home(folder) if folder else home
    if not root.is_dir():
        raise InputError(f"config.data.images names {root}, which is no folder. Correct it.")
    if not (photographs := images_in(root)):
        if not needed:
            return None
        raise InputError(
            f"{root} holds no images (it holds {listing(root)}). Their names must end in one of: "
            f"{', '.join(SUFFIXES)}. If they are elsewhere, name that folder in config.data.images."
        )
    if not (images := place.is_dir() and captions_beside(photographs, root)):
        images = with_files(in_listed_splits(read_captions(place), home), photographs, root)
    if not needed and 2 * sum(bool(image.file) for image in every(images)) <= len(every(images)):
        return None
    return Found(images, name_of(place), root)


def new_encoder(found: Found, name: str, most_regions: int) -> Encoder:
    name = encoders.SIGLIP if name == AUTO else name
    grid = max(math.isqrt(most_regions - 1), 1)
    return encoders.find_encoder(name if found.root else encoders.COLOURS, grid)


def encoded(found: Found, encoder: Encoder) -> Photographs:
    if not every(found.images):
        raise InputError(f"No image of {found.name} has a caption. Check its captions' file.")
    missing = {
        image.id: f"{image.source}: there is no image {image.id} in {found.root}."
        for image in every(found.images)
        if not image.file
    }
    _check_losses(missing, found)  # Before hours of encoding.
    paths = list(dict.fromkeys(Path(image.file) for image in every(found.images) if image.file))
    logger.info("Reading %s images, by %s.", f"{len(paths):,}", encoder.name.partition("@")[0])
    note_read(*paths)  # So that a launcher sends them along.
    features = encoder.cached(paths)
    _check_losses(lost := missing | {str(x): why for x, why in features.damaged.items()}, found)
    for message in list(lost.values())[:_EXPLAINED]:
        logger.warning("Skipped: %s", message)
    if others := list(lost)[_EXPLAINED:]:
        logger.warning("Skipped too: %s.", ", ".join(others))

    sound = {
        split: [image for image in some if Path(image.file) in features.places]
        for split, some in found.images.items()
    }
    # By content, so that a file's exact copies stay together.
    images, cut = cut_missing(sound, lambda x: features.keys[Path(x.file)].hex(), found.name)
    images, copies = _without_copies(images, features) if found.root else (images, "")
    skipped = f"Skipped {len(lost):,} missing or damaged image(s)." if lost else ""
    notice = " ".join(filter(None, [found.notice, skipped, copies]))
    splits = checked_splits(images, found.name)
    splits = {name: replace(split, objects=None) for name, split in splits.items()}
    files = {split: [Path(image.file) for image in images[split]] for split in SPLITS}
    return Photographs(
        CaptionData(found.name, splits, (), not found.root, notice, cut=cut),
        encoder,
        features.table,
        files,
        {split: np.array([features.places[path] for path in files[split]]) for split in SPLITS},
        {x: content_digest([features.keys[path].hex() for path in files[x]]) for x in SPLITS},
        found.training_images,
    )


def _check_losses(messages: Mapping[str, str], found: Found) -> None:
    if len(messages) > max(_MOST_LOST * (total := len(every(found.images))), 1):
        raise InputError(
            f"{len(messages):,} of the {total:,} images of {found.name} are missing or damaged, "
            f"which is too many to skip. The first: {next(iter(messages.values()))} "
            "Restore them, remove their captions, or name their folder in config.data.images."
        )


def _without_copies(images: Images, features: Encoded) -> tuple[Images, str]:
    """Test keeps its copy of an image, and else validation. The notice says which others went."""
    kept, dropped = dict(images), []
    for number, split in enumerate(SPLITS[:-1]):
        paths = [Path(image.file) for own in SPLITS[number:] for image in images[own]]
        summaries = features.table[np.array([features.places[x] for x in paths], int), 0]
        pairs = list(
            zip(images[split], has_copy(paths, summaries, len(images[split])), strict=True)
        )
        kept[split] = [image for image, is_copy in pairs if not is_copy]
        dropped += [image.id for image, is_copy in pairs if is_copy]
    notice = f"Left out copies of held-out images: {examples(dropped, 'image')}." if dropped else ""
    if notice:
        logger.warning(notice)
    return kept, notice
