"""Local paths and buckets, such as `gs://`. A bucket has no folders, renaming or appending."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from nwsil.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
_AT_ONCE = 16  # Requests to a bucket.


def is_remote(path: object) -> bool:
    return "://" in str(path)


def expand_home(path: PathLike) -> Path:
    """Expands `~`, which shells leave alone in `--flag=~/folder`. A URL gets a path's methods."""
    if not is_remote(path):
        return Path(os.path.expanduser(path))
    from nwsil.data.io.bucket import BucketPath

    try:
        # Other hosts write there too, so no listing may be remembered.
        return cast(Path, BucketPath(str(path), use_listings_cache=False))
    except (ValueError, ImportError) as error:
        raise InputError(f"Cannot use {path}: {error}. Name a local path or gs://.") from None


def check_reachable(path: Path) -> None:
    try:
        path.exists()
    except OSError as error:
        raise InputError(f"Cannot reach {path}: {error}. Check the path and your access.") from None


def write_atomically(path: PathLike, text: str | bytes) -> None:
    """Writes so that a reader, or a crash, sees the old file or the new, never a part."""
    target, content = expand_home(path), text.encode("utf-8") if isinstance(text, str) else text
    with writing(target):
        if is_remote(target) or target.is_fifo() or target.is_char_device():
            target.write_bytes(content)
            return
        partial = _beside(target := target.resolve())  # Through a link, not over it.
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content)
            _flush(partial)
            partial.replace(target)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


@contextlib.contextmanager
def new_folder(target: Path, last: str = "") -> Iterator[Path]:
    """A local folder to fill, which then replaces `target`. A bucket gets the file `last` last."""
    with writing(target):
        partial = Path(tempfile.mkdtemp()) if is_remote(target) else _beside(target).resolve()
        try:
            partial.mkdir(parents=True, exist_ok=True)
            yield partial
            remove(target)
            files = files_in(partial)
            if is_remote(target):
                for group in (
                    [x for x in files if (x.name == last) == final] for final in (False, True)
                ):
                    _together(
                        lambda x: cast(Any, target / x.relative_to(partial).as_posix()).upload(x),
                        group,
                    )
            else:
                for file in files:
                    _flush(file)
                partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def move_in(file: Path, target: Path) -> None:
    """From a local folder, which for a local `target` is on the same disk."""
    if is_remote(target):
        cast(Any, target).upload(file)
    else:
        _flush(file)
        file.rename(target)


def shared_staging(target: Path) -> Path:
    """A folder that several hosts can fill, for `finish_staging`. In a bucket it is the target."""
    return absolute(target if is_remote(target) else target.with_name(f".{target.name}{PARTIAL}"))


def finish_staging(staged: Path, target: Path) -> None:
    if not is_remote(target):
        for file in files_in(staged):
            _flush(file)
        remove(target)
        staged.rename(target)


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


@contextlib.contextmanager
def local_copy(folder: Path, names: Iterable[str] | None = None) -> Iterator[Path]:
    """`folder` itself if it is local. Else a copy of its files, or of those among `names`."""
    if not is_remote(folder):
        yield folder.resolve()
        return
    names = names_below(folder) if names is None else names
    with tempfile.TemporaryDirectory() as copy:

        def download(name: str) -> None:
            # A bucket allows any name.
            if (local := Path(copy, name)).resolve().is_relative_to(Path(copy).resolve()):
                local.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    cast(Any, folder / name).download(local)

        _together(download, names)
        yield Path(copy)


def publish(ready: Path, target: Path) -> None:
    """Renames a folder, unless another process was faster with the same content."""
    try:
        ready.rename(target)
    except OSError:
        if not target.is_dir():
            raise


def files_in(folder: Path) -> list[Path]:
    if is_remote(folder):
        return sorted(cast(Any, folder).files(), key=str)
    return sorted(path for path in folder.rglob("*") if path.is_file())


def names_below(folder: Path) -> list[str]:
    """The paths of its files and its subfolders' files, from there."""
    paths = (str(file).removeprefix(str(folder)) for file in files_in(folder))
    return [path.replace(os.sep, "/").lstrip("/") for path in paths]


def names_in(folder: Path) -> list[str]:
    """Nothing if there is no such folder. Any other failure is an error."""
    try:
        return [path.name for path in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove(folder: Path) -> None:
    if is_remote(folder):
        cast(Any, folder).remove_all()
    elif folder.exists():
        # Renamed first, so that a crash leaves no half of it under its name.
        shutil.rmtree(folder.rename(_beside(folder)))


def remove_partials(folder: Path) -> None:
    """What killed writers left in `folder`."""
    for path in [] if is_remote(folder) else list(folder.glob(f".*{PARTIAL}")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Free some space, or choose a writable place."
        ) from None


def _beside(path: Path) -> Path:
    return path.parent / f".{uuid.uuid4().hex}{PARTIAL}"


def _flush(file: Path) -> None:
    with file.open("r+b") as stream:
        os.fsync(stream.fileno())


def _together(request: Callable[[Any], None], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(request, items))
