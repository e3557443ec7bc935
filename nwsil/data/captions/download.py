"""Fills the cache with COCO's official annotations."""

import concurrent.futures
import http.client
import os
import shutil
import tempfile
import threading
import urllib.request
import zipfile
import zlib
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nwsil.data.captions.coco import read_official
from nwsil.data.captions.json_lines import write_caption_lines
from nwsil.data.io.digests import file_digest
from nwsil.data.io.location import offline_setting
from nwsil.data.io.storage import publish
from nwsil.errors import InputError, logger

COCO_URL = "http://images.cocodataset.org/annotations/annotations_trainval2017.zip"
# As tensorflow-datasets records them.
_BYTES, _SHA256 = 252_907_541, "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268"
_MEMBERS = [f"{k}_{part}2017.json" for k in ("captions", "instances") for part in ("train", "val")]
_CONNECT_SECONDS = 5.0
_STALL_SECONDS = 30.0
_CURE = "Try again, or set config.data.dir to a copy of COCO, or to demo."


class UnreachableError(Exception):
    """COCO's server cannot be reached, or may not be. The message says why, as a clause."""


def download_coco(target: Path) -> None:
    """Creates the folder `target`, whole or not at all, with COCO 2017 as JSON lines.

    Converting once spares every later run the parsing of half a gigabyte of outlines.
    """
    if offline := offline_setting():
        raise UnreachableError(f"NWSIL_OFFLINE={offline} forbids the download")
    url = os.environ.get("NWSIL_COCO_URL") or COCO_URL
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as name:
            scratch = Path(name)
            _fetch(url, scratch / "annotations.zip")
            _check(scratch / "annotations.zip", url)
            logger.info("Converting COCO's annotations into %s", target)
            _unpack(scratch / "annotations.zip", scratch)
            write_caption_lines(scratch / "ready", read_official(scratch, "2017"))
            publish(scratch / "ready", target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, InputError) as error:
        raise InputError(f"The file from {url} is unusable: {error}. {_CURE}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"The download of {url} failed: {error}. {_CURE}") from None


def _fetch(url: str, path: Path) -> None:
    with _connect(url) as response, path.open("wb") as stream:
        length = response.headers.get("Content-Length", "")
        expected = int(length) if length.isdecimal() else None
        with tqdm(desc="Downloading COCO", total=expected, unit="B", unit_scale=True) as bar:
            while block := response.read(1 << 18):
                bar.update(stream.write(block))
        if expected is not None and stream.tell() != expected:
            raise OSError(f"it stopped after {stream.tell()} of {expected} bytes")


def _check(path: Path, url: str) -> None:
    """A mirror may serve other annotations, but not a changed copy of the official ones."""
    if (url == COCO_URL or path.stat().st_size == _BYTES) and file_digest(path) != _SHA256:
        raise zipfile.BadZipFile("its SHA-256 is not that of COCO's file")


def _connect(url: str) -> Any:
    """Opens `url` in a thread, because a socket's timeout does not cover the name lookup."""
    response: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def attempt() -> None:
        try:
            response.set_result(urllib.request.build_opener().open(url, timeout=_STALL_SECONDS))
        except Exception as error:
            response.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return response.result(_CONNECT_SECONDS)
    except TimeoutError:
        reason = f"no answer within {_CONNECT_SECONDS:g} seconds"
    except OSError as error:  # A proxy answers for a server that it cannot reach.
        if getattr(error, "code", None) == http.HTTPStatus.NOT_FOUND:
            raise
        reason = str(error)
    raise UnreachableError(f"the download of {url} failed: {reason}")


def _unpack(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        for name in _MEMBERS:
            if name not in members:
                raise zipfile.BadZipFile(f"it has no {name}")
            # Reading a member to its end checks its CRC.
            with archive.open(members[name]) as source, (folder / name).open("wb") as stream:
                shutil.copyfileobj(source, stream)
