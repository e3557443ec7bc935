"""Finds the caption data of a run, and reads it in whichever format it has."""

import dataclasses
import os
from pathlib import Path

from nwsil.data.captions import coco
from nwsil.data.captions.demo import demo_captions
from nwsil.data.captions.download import DownloadError, download_coco
from nwsil.data.captions.json_lines import caption_line_files, read_caption_lines
from nwsil.data.captions.layouts import caption_files, read_images
from nwsil.data.captions.records import CaptionData, CaptionSplit, annotated_data, whole_splits
from nwsil.data.io.files import cache_dir
from nwsil.data.io.location import data_folder, name_of
from nwsil.data.io.storage import expand_home
from nwsil.data.records.splits import Cut, cut_missing
from nwsil.errors import InputError, logger


def load_caption_data(directory: str = "", cut: Cut = cut_missing) -> CaptionData:
    """Reads `directory`, else `$NWSIL_DATA/coco`, else the download, else the demo set.

    Data that the user named is never replaced by other data: if it is missing, that is an error.
    """
    if directory and os.path.isfile(path := expand_home(directory)):
        return _read(path, name_of(path), cut)
    if folder := data_folder(directory, "coco"):
        return _read(folder, name_of(folder), cut)
    return demo_captions() if directory else _read_cache()


def _read_cache() -> CaptionData:
    folder = cache_dir() / "coco"
    try:
        if not os.path.isdir(folder):
            download_coco(folder)
    except DownloadError as error:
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
        return annotated_data(name, *_read_splits(folder, cut))
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}. Check its permissions."
        ) from None


def _read_splits(folder: Path, cut: Cut) -> tuple[dict[str, CaptionSplit], str]:
    if folder.is_file():
        files, folder = [folder], folder.parent
    elif paths := caption_line_files(folder):
        return whole_splits(read_caption_lines(paths), str(folder), cut)
    elif path := coco.find_file(folder, coco.KARPATHY_FILE):
        files = [path]
    elif year := coco.official_year(folder):
        return coco.read_official(folder, year), ""
    elif not (files := caption_files(folder)):
        raise InputError(
            f"{folder} holds no caption data. It needs files such as train.jsonl, val.csv or "
            f"test/metadata.jsonl; or Karpathy's {coco.KARPATHY_FILE}; or COCO's "
            "captions_train2017.json and captions_val2017.json (or 2014), unzipped. "
            "data.dir may name one file too."
        )
    where = str(files[0] if len(files) == 1 else folder)
    return whole_splits(coco.with_instances(read_images(files), folder), where, cut)
