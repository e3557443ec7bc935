"""Every command of the manual runs: on stand-ins for a user's files, or if it is long, dry."""

import argparse
import csv
import glob
import io
import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from nwsil.__main__ import main
from nwsil.studies.plan import read_study
from tests.test_docs import PAGES, ROOT

STORED = ROOT / "tests" / "formats"
RUNS = {
    "version-1": ["captioner", "runs/coco_wsil", "runs/scst", "runs/scst-seed0", "runs/wsil-seed0"],
    "version-1-translation": ["run", "tuned", "runs/multi30k_tokseq"],
    "version-1-style": ["runs/yelp_wsil"],
    "version-1-adversarial": ["runs/coco_text_wsil"],
}
# These need a pretrained model, photographs or a long run, and have tests of their own.
_PARSED_ONLY = r"^nwsil (export|features|plot) |(photo|new)\.jpg|Sentence-Similarity"


def code(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    blocks = "".join(code(page, "sh")).replace("\\\n", " ").splitlines()
    inline = r"`((?:taskset -c 0 )?python -m (?:benchmarks\.|nwsil\.main --)[^`]+)`"
    found = blocks + re.findall(inline, page.read_text("utf-8"))
    return [line for line in found if shlex.split(line, comments=True)]


class ParsedError(Exception):
    pass


def parse_only(monkeypatch, start):
    """Stops a program as soon as it has accepted its arguments."""

    def stopping(parse):
        def stop(*arguments):
            parse(*arguments)
            raise ParsedError

        return stop

    with monkeypatch.context() as patch:
        for name in ("parse_args", "parse_intermixed_args"):
            parse = getattr(argparse.ArgumentParser, name)
            patch.setattr(argparse.ArgumentParser, name, stopping(parse))
        with pytest.raises(ParsedError):
            start()


def write_stand_ins():
    for stored, names in RUNS.items():
        for name in names:
            shutil.copytree(STORED / stored, name)
    for name in ("seqgan", "wsil"):
        run = Path(shutil.copytree(STORED / "version-1-adversarial", f"runs/{name}"))
        (run / "last").rename(run / "adversarial")
        for file in ("run.json", "results.json"):
            text = (run / file).read_text()
            (run / file).write_text(re.sub(r'(?<=[",])last"(?=[:,\n])', 'adversarial"', text))
    for name in ("configs", "examples", "launch", "studies"):
        shutil.copytree(ROOT / name, name)
    outputs = {1: "A dog on a sofa.", 2: "A kite."}
    references = {1: "A dog naps on a couch.", 2: "A red kite in the sky."}
    for texts, names in (
        (outputs, "results.json one.json a0.json a1.json b0.json b1.json outputs.txt outputs.csv"),
        (references, "captions_val2014.json captions_train2014.json references.json test.csv"),
        (references, "its-references.json refs0.txt refs1.txt reviews.txt"),
    ):
        forms = {
            ".json": json.dumps([{"image_id": n, "caption": text} for n, text in texts.items()]),
            ".txt": "\n".join(texts.values()),
            ".csv": "id,caption\n" + "\n".join(f"{n},{text}" for n, text in texts.items()),
        }
        for path in map(Path, names.split()):
            path.write_text(forms[path.suffix])
    table = "input,output\n" + "".join(f"inn {n},Inn {n} is open.\n" for n in range(30))
    for name in ("my.csv", "hotels.csv"):
        Path(name).write_text(table)
    image = {"id": 1, "objects": [{"label": "sofa", "box": [0.5, 0.5, 0.4, 0.3]}]}
    Path("test.jsonl").write_text(json.dumps(image))
    Path("mine.toml").write_text(code(ROOT / "docs" / "experiments.md", "toml")[0])
    functions = code(ROOT / "docs" / "library.md", "python")
    Path("mine.py").write_text(next(x for x in functions if x.startswith("def ends_well")))


def fill_in(sheet):
    rows = list(csv.reader(io.StringIO(sheet.read_text("utf-8-sig"))))
    column = [name.lower() for name in rows[0]].index("rating")
    for number, row in enumerate(rows[1:]):
        row[column] = str(1 + number % 5) * bool(row[0])
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def run_command(line, monkeypatch):
    words = shlex.split(re.sub(r"^(\w+=\S+ )?taskset -c 0 ", "", line), comments=True)
    if words[0] == "echo":
        typed = io.BytesIO(f"{words[1]}\n".encode())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(typed)))
        words = words[3:]
    words = [x for word in words for x in (sorted(glob.glob(word)) or [word])]
    match words:
        case (
            ["nwsil", "train", *flags]
            | ["python", "-m", "nwsil.main", *flags]
            | ["python3", "launch/train.py", *flags]
        ):
            assert main(["train", *flags, "--print-config"]) == 0
        case ["nwsil", "study", file, *_]:
            parse_only(monkeypatch, lambda: main(words[1:]))
            assert read_study(Path(file), {}).systems
        case ["nwsil", *rest] if re.search(_PARSED_ONLY, " ".join(words)):
            parse_only(monkeypatch, lambda: main(rest))
        case ["nwsil", *rest]:
            assert main(rest) == 0
            for sheet in Path("study").glob("rater*.csv") if rest[0] == "sheet" else ():
                fill_in(sheet)
        case ["python", "-m", module, *rest]:
            monkeypatch.setattr(sys, "argv", [module, *rest])
            parse_only(monkeypatch, lambda: runpy.run_module(module, run_name="__main__"))
        case ["python", script, *rest]:
            monkeypatch.syspath_prepend(ROOT / "launch")
            monkeypatch.setattr(sys, "argv", [script, *rest, "--dry-run"])
            with pytest.raises(SystemExit) as stopped:
                runpy.run_path(str(ROOT / script), run_name="__main__")
            assert not stopped.value.code
            if flags := [x for x in rest if "--config" in x]:
                assert main(["train", *flags, "--print-config"]) == 0
        case ["pip", "install", target]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert target in {".", *(f".[{x}]" for x in project["optional-dependencies"])}
        case _:  # The first is what runs this test.
            assert words in (["python3", "launch/check.py"], ["git", "worktree", *words[2:]])


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_every_command_runs(page, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    write_stand_ins()
    for line in commands(page):
        print("$", line)
        run_command(line, monkeypatch)


@pytest.mark.parametrize(
    "line",
    [
        "nwsil train --config=coco_wsil --config.wsil.step=5",
        "nwsil export run --into folder",
        "nwsil score --hypotheses results.json --references absent.json",
        "python -m benchmarks.floor --floors=2",
        "pip install '.[pictures]'",
        "make docs",
    ],
)
def test_a_wrong_command_fails(line, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    with pytest.raises((AssertionError, SystemExit)):
        run_command(line, monkeypatch)
