"""Opens a TFDS data set, after preparing it if need be, without TensorFlow."""

import contextlib
import importlib
import importlib.util
import os
import shutil
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from nwsil.data.io.location import offline_setting
from nwsil.errors import InputError, logger

# Even for array_record, these modules use TensorFlow to open local files and to name a dtype.
_USERS_OF_TENSORFLOW = (
    "core.download.downloader",
    "core.download.extractor",
    "core.shuffle",
    "object_detection.coco",
)


def open_dataset(name: str, data_dir: str) -> Any:
    """The builder of a prepared set. An empty `data_dir` is TFDS's own default."""
    tfds = _import_tfds()
    if "://" in data_dir:
        raise InputError(f"data.dir is {data_dir}. Name a local folder, or mount the bucket.")
    folder = os.path.abspath(os.path.expanduser(data_dir)) if data_dir else None
    where = folder or "TFDS's default folder"
    try:
        # From its files alone: the code of some sets, COCO's for one, imports TensorFlow.
        builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=folder)
    except tfds.core.DatasetNotFoundError:
        builder = _prepare(tfds, name, folder, where)
    except Exception as error:  # TFDS raises every kind, for a bad name as for a damaged file
        raise InputError(
            f"Cannot open the TFDS set {name} in {where}: {_gist(error)} Check data.tfds, "
            "or delete the set's folder to prepare it again."
        ) from None
    if tfds.core.FileFormat.ARRAY_RECORD not in builder.info.available_file_formats():
        raise InputError(
            f"{builder.data_dir} is not in the array_record format, the one that nwsil reads. "
            "Set data.dir to another folder, where it will be prepared in that format."
        )
    return builder


def _import_tfds() -> Any:
    try:
        importlib.import_module("array_record")
        tfds = importlib.import_module("tensorflow_datasets")
    except ImportError as error:
        raise InputError(
            f"Reading TFDS sets needs {error.name}. "
            "Run `pip install tensorflow-datasets array-record importlib-resources`."
        ) from None
    importlib.import_module("tensorflow_datasets.core.read_only_builder")
    # Google's bucket has only tfrecord copies, and looking for it stalls without a network.
    gcs: Any = importlib.import_module("tensorflow_datasets.core.utils.gcs_utils")
    gcs._is_gcs_disabled = True
    return tfds


def _prepare(tfds: Any, name: str, folder: str | None, where: str) -> Any:
    if offline := offline_setting():
        raise InputError(
            f"The TFDS set {name} is not prepared in {where}, and NWSIL_OFFLINE={offline} forbids "
            "the download. Correct data.tfds or data.dir, or unset NWSIL_OFFLINE."
        )
    logger.info("Downloading and preparing %s in %s.", name, where)
    try:
        # TFDS does not know the names of its older sets until their packages are imported.
        for package in ("translate", "object_detection"):
            importlib.import_module(f"tensorflow_datasets.{package}")
        with _without_tensorflow():
            builder = tfds.builder(name, data_dir=folder)
            builder.download_and_prepare(
                file_format="array_record",
                download_config=tfds.download.DownloadConfig(try_download_gcs=False),
            )
        return tfds.builder_from_directory(builder.data_dir)
    except tfds.core.DatasetNotFoundError:
        raise InputError(
            f"TFDS has no set {name}, and none is prepared in {where}. Correct data.tfds."
        ) from None
    except ImportError as error:
        raise InputError(
            f"Preparing {name} needs a package that is missing: {_gist(error)} "
            "Install it for this one run. Reading the prepared set does not need it."
        ) from None
    except Exception as error:
        raise InputError(
            f"Cannot prepare {name} in {where}: {_gist(error)} "
            "Correct that and run again: finished downloads are kept."
        ) from None


@contextlib.contextmanager
def _without_tensorflow() -> Iterator[None]:
    """Lends TFDS the standard library's file functions in place of TensorFlow's."""
    never_raised = type("NeverRaised", (Exception,), {})
    files = SimpleNamespace(GFile=open, copy=shutil.copy, exists=os.path.exists, remove=os.remove)
    stand_in = SimpleNamespace(
        int64=np.int64,
        io=SimpleNamespace(gfile=files),
        compat=SimpleNamespace(as_text=os.fsdecode),
        errors=SimpleNamespace(
            ResourceExhaustedError=never_raised, UnimplementedError=never_raised
        ),
    )
    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("tensorflow") is None:
            _allow_open_files(4096)
            for name in _USERS_OF_TENSORFLOW:
                module = importlib.import_module(f"tensorflow_datasets.{name}")
                if hasattr(module, "tf"):
                    stack.callback(setattr, module, "tf", module.tf)
                    vars(module)["tf"] = stand_in
        yield


def _allow_open_files(count: int) -> None:
    """TFDS shuffles a large split through 1,000 open files, and the usual limit is 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def _gist(error: Exception) -> str:
    """TFDS's messages can run to a list of every data set."""
    return (" ".join(str(error).split())[:400] or type(error).__name__).rstrip(".") + "."
