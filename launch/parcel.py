"""The archive that a pod's workers get: nwsil, the run's config, and the user's own files."""

import io
import json
import os
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from environment import ROOT
from preflight import Checked

CONFIG = "launched_config.py"
_PARTS = ("nwsil", "configs", "pyproject.toml", "README.md", "LICENSE")
_PARTS += ("launch/worker.py", "launch/requirements-tpu.txt")
_PATHS = ("data.dir", "data.file", "data.features", "model.pretrained", "vectors.path", "init_from")
_PATHS += ("data.images", "data.encoder")
_PLUGINS = ("data.loader", "model.kind", "reward.function", "reward.text_function")
_CONFIG_FILE = '''"""The launched run's config, with its overrides, and with the workers' paths."""

import json

from ml_collections import ConfigDict


def get_config():
    return ConfigDict(json.loads({values!r}))
'''


def write_archive(path: Path, run: Checked, mounted: Sequence[Path], more: Sequence[str]) -> None:
    """Files below a `mounted` folder stay where they are. `more` keep their relative paths."""
    from nwsil.plugins import names_in  # Late, as the launcher may start without nwsil.

    files = {part: ROOT / part for part in _PARTS}
    files |= {os.path.relpath(module, Path.cwd().resolve()): module for module in run.modules}
    files |= {name: Path(name) for name in more}
    values = run.config.to_dict()
    _name_data_folder(values, run)
    for field, section, key in _fields(values):
        if field == "decode.ensemble":
            names = enumerate(filter(str.strip, section[key].split(",")))
            sent = (_sent(f"{field}.{n}", name.strip(), run, mounted, files) for n, name in names)
            section[key] = ",".join(sent)
        elif field in _PATHS and not (field == "data.dir" and section[key] == "demo"):
            section[key] = _sent(field, section[key], run, mounted, files)
        elif field.endswith(_PLUGINS) and ".py:" in section[key]:
            plugins = names_in(section[key])
            for number, plugin in enumerate(plugins):
                file, _, name = plugin.rpartition(":")
                if file.endswith(".py"):
                    place = f"{field}.{number}" if number else field
                    plugins[number] = f"{_sent(place, file, run, mounted, files)}:{name}"
            section[key] = ",".join(plugins)

    with tarfile.open(path, "w:gz", compresslevel=1, dereference=True) as archive:
        for name, source in files.items():
            archive.add(source, name, filter=lambda one: None if "__pycache__" in one.name else one)
        config = _CONFIG_FILE.format(values=json.dumps(values)).encode()
        entry = tarfile.TarInfo(CONFIG)
        entry.size = len(config)
        archive.addfile(entry, io.BytesIO(config))


def _sent(
    field: str, value: str, run: Checked, mounted: Sequence[Path], files: dict[str, Path]
) -> str:
    """Adds what a field names to `files`, and returns its path on a worker.

    That path follows from the field, so that a run which is launched again resumes.
    """
    source = Path(os.path.abspath(os.path.expanduser(value)))
    if not value or "://" in value or not source.exists():  # Such as a model on the Hub.
        return value
    if any(map(source.is_relative_to, mounted)):
        return str(source)
    # A phase needs its run's folder, and a file of data may need those beside it.
    is_phase = field.startswith(("init_from", "decode")) and not (source / "run.json").exists()
    top = source.parent if is_phase else source
    if field == "data.dir" and not run.config.data.get("tfds"):
        folder = source if source.is_dir() else source.parent
        needed = [path for path in run.read if path.is_relative_to(folder) and path.is_file()]
    else:
        needed = [top, *filter(Path.is_file, [top.with_name(f"{top.stem}.ids.txt")])]
    place = f"inputs/{field}"
    files |= {f"{place}/{path.relative_to(top.parent).as_posix()}": path for path in needed}
    return f"{place}/{source.relative_to(top.parent).as_posix()}"


def _name_data_folder(values: dict[str, Any], run: Checked) -> None:
    """Workers lack this machine's NWSIL_DATA, so the folder that was read there gets its field."""
    if root := os.environ.get("NWSIL_DATA"):
        top = Path(os.path.abspath(os.path.expanduser(root)))
        folder = top / (values["data"].get("name") or "coco")
        if not values["data"]["dir"] and any(path.is_relative_to(folder) for path in run.read):
            values["data"]["dir"] = str(folder)


def _fields(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict, str]]:
    """Each field that holds text: its dotted name, its section, and its name there."""
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield prefix + key, section, key
