"""Finds the caption data of a run, and reads it in whichever format it has."""

import dataclasses
import os
from pathlib import Path

from nwsil.data.captions import coco
from nwsil.data.captions.demo import demo_captions
from nwsil.data.captions.download import UnreachableError, download_coco
from nwsil.data.captions.json_lines import caption_line_files, read_caption_lines
from nwsil.data.captions.layouts import Images, caption_files, read_images
from nwsil.data.captions.records import CaptionData, annotated_data, checked_splits, whole_splits
from nwsil.data.io.files import cache_dir
from nwsil.data.io.location import data_folder, name_of
from nwsil.data.io.storage import expand_home
from nwsil.data.records.splits import Cut, cut_missing
from nwsil.errors import InputError, logger


def load_caption_data(
    directory: str = "", cut: Cut = cut_missing, name: str = "coco"
) -> CaptionData:
    """Reads `directory`, else `$NWSIL_DATA/name`, else COCO's download, else the demo set.

    Data that the user named is never replaced by other data: if it is missing, that is an error.
    """
    if place := caption_place(directory, name):
        return _read(place, name_of(place), cut)
    return demo_captions() if directory else _read_cache()


def caption_place(directory: str, name: str, *, downloads: bool = False) -> Path | None:
    """The file or the folder that the user named. If it `downloads`, else COCO's in the cache."""
    if directory and os.path.isfile(path := expand_home(directory)):
        return path
    if folder := data_folder(directory, name) if directory or name else None:
        return folder
    try:
        return _downloaded() if downloads and not directory else None
    except UnreachableError as error:
        raise InputError(f"No captions were named, and {error}. Set config.data.dir.") from None


def read_captions(place: Path) -> Images:
    """The splits that a file or a folder has."""
    return _read_images(place)[0]


def _downloaded() -> Path:
    if not os.path.isdir(folder := cache_dir() / "coco"):
        download_coco(folder)
    return folder


def _read_cache() -> CaptionData:
    try:
        folder = _downloaded()
    except UnreachableError as error:
        demo = demo_captions()
        reason = str(error).rstrip(".")
        notice = f"{demo.notice} No data was named (data.dir or NWSIL_DATA), and {reason}."
        logger.warning(notice)
        return dataclasses.replace(demo, notice=notice)
    try:
        return _read(folder, "coco", cut_missing)
    except InputError as error:
        raise InputError(f"{error} To download COCO again, delete {folder}.") from None


def _read(folder: Path, name: str, cut: Cut) -> CaptionData:
    try:
        return annotated_data(name, *whole_splits(*_read_images(folder), cut))
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}. Check its permissions."
        ) from None


def _read_images(folder: Path) -> tuple[Images, str]:
    """With the name of their file or folder, for messages."""
    if folder.is_file():
        files, folder = [folder], folder.parent
    elif paths := caption_line_files(folder):
        return read_caption_lines(paths), str(folder)
    elif path := coco.find_file(folder, coco.KARPATHY_FILE):
        files = [path]
    elif year := coco.official_year(folder):
        images = coco.official_images(folder, year)
        checked_splits(images, str(folder))  # Its splits are fixed, so none may be cut.
        return images, str(folder)
    elif not (files := caption_files(folder)):
        raise InputError(
            f"{folder} holds no caption data. It needs files such as train.jsonl, val.csv or "
            f"test/metadata.jsonl; or Karpathy's {coco.KARPATHY_FILE}; or COCO's "
            "captions_train2017.json and captions_val2017.json (or 2014), unzipped; or a text file "
            "beside each image. data.dir may name one file too."
        )
    where = str(files[0] if len(files) == 1 else folder)
    return coco.with_instances(read_images(files), folder), where
