"""A path in a bucket, on which only "not found" means absent.

fsspec answers "no" to `exists` and `is_dir` when a request fails, and leaves a folder that it
could not list out of `glob`. A run would take that for having no checkpoint.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from upath.extensions import ProxyUPath

from nwsil.errors import StorageError


class BucketPath(ProxyUPath):
    def exists(self, **_: Any) -> bool:
        return self._kind() is not None

    def is_dir(self, **_: Any) -> bool:
        return self._kind() == "directory"

    def is_file(self, **_: Any) -> bool:
        return self._kind() == "file"

    def iterdir(self) -> Iterator[Any]:
        return (path for path, _ in self._entries())

    def files(self) -> list[Any]:
        """The files of this folder and of its subfolders."""
        found = ([path] if kind == "file" else path.files() for path, kind in self._entries())
        return [file for files in found for file in files]

    def read_bytes(self) -> bytes:
        with self._request("read"):
            return self.fs.cat_file(self.path)

    def write_bytes(self, data: bytes) -> int:
        with self._request("write"), self.fs.open(self.path, "wb") as writer:
            return writer.write(data)

    def upload(self, source: Path) -> None:
        with (
            source.open("rb") as reader,
            self._request("write"),
            self.fs.open(self.path, "wb") as writer,
        ):
            shutil.copyfileobj(reader, writer)

    def download(self, target: Path) -> None:
        with (
            self._request("read"),
            self.fs.open(self.path, "rb") as reader,
            target.open("wb") as writer,
        ):
            shutil.copyfileobj(reader, writer)

    def unlink(self, missing_ok: bool = False) -> None:
        with contextlib.suppress(*[FileNotFoundError] * missing_ok), self._request("delete"):
            self.fs.rm_file(self.path)

    def remove_all(self) -> None:
        """Cloud Storage lists them in one request, and deletes them in another."""
        with contextlib.suppress(FileNotFoundError), self._request("delete"):
            self.fs.rm(self.path, recursive=True)

    def _kind(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), self._request("look for"):
            return self.fs.info(self.path)["type"]
        return None

    def _entries(self) -> list[tuple[Any, str]]:
        entries = []
        with contextlib.suppress(FileNotFoundError), self._request("list"):
            entries = self.fs.ls(self.path, detail=True)
        own, names = self.path.strip("/"), [(x["name"].strip("/"), x["type"]) for x in entries]
        return [(self / name.rpartition("/")[2], kind) for name, kind in names if name != own]

    @contextlib.contextmanager
    def _request(self, verb: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except Exception as error:  # Each bucket's library has errors of its own.
            raise StorageError(
                f"Cannot {verb} {self}: {str(error).strip().rstrip('.') or type(error).__name__}. "
                "Nothing that was saved is lost. Check your access, and repeat the command."
            ) from None
