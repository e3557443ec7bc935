"""The commands on files, within this process."""

import contextlib
import csv
import io
import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.width.cases import Race, case, new_folder, scored
from benchmarks.width.scoring import with_file
from nwsil.__main__ import main
from nwsil.config import check_config, load_config


def command(*words: object) -> None:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(log := io.StringIO()),
    ):
        status = main(list(map(str, words)))
    assert not status, log.getvalue()


def _files(count: int, systems: int) -> tuple[list[Path], Path]:
    """Each system's outputs, and the references."""
    folder = new_folder()
    paths = [folder / f"system{n}.json" for n in range(systems)]
    for number, path in enumerate(paths):
        texts = [f"{text} {n}" for n, text in enumerate(scored(count, number)[0])]
        path.write_text(json.dumps(dict(enumerate(texts))))
    (references := folder / "references.json").write_text(
        json.dumps(dict(enumerate(scored(count)[1])))
    )
    return paths, references


@case("nwsil score", "", 490)
def _score(count: int) -> Race:
    [outputs], references = _files(count, 1)
    return Race(partial(command, "score", "--hypotheses", outputs, "--references", references))


@case("nwsil compare", "", 490)
def _compare(count: int) -> Race:
    systems, references = _files(count, 2)
    return Race(partial(command, "compare", *systems, "--references", references))


@case("nwsil compare, with a file of vectors", "reading it", 50_000, "It scores five systems too.")
def _compare_with_file(lines: int) -> Race:
    systems, references = _files(60, 5)
    words = "compare", *systems, "--metrics=Wasserstein", "--references", references, "--vectors"
    return with_file(partial(command, *words), lines)


@case("nwsil sheet", "", 1000)
def _sheet(count: int) -> Race:
    systems, _ = _files(count, 2)
    return Race(lambda: command("sheet", *systems, f"--items={count}", f"--out={new_folder()}"))


@case("nwsil ratings", "", 100)
def _ratings(count: int) -> Race:
    command("sheet", *_files(count, 2)[0], f"--items={count}", f"--out={(out := new_folder())}")
    for path in (sheets := sorted(out.glob("*.csv"))):
        head, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows(
                [head, *([x[0], x[1], 1 + len(x[1]) % 5, ""] for x in rows)]
            )
    return Race(partial(command, "ratings", out / "key.json", *sheets))


def _table(pairs: int) -> Path:
    outputs, references = scored(pairs)
    with (path := new_folder() / "pairs.csv").open("w", encoding="utf-8", newline="") as stream:
        rows = ((f"{n} {outputs[n]}", references[n][0]) for n in range(pairs))
        csv.writer(stream).writerows([("input", "output"), *rows])
    return path


@case("nwsil preview", "", 2900)
def _preview(pairs: int) -> Race:
    flags = "--config=text_wsil", f"--config.data.dir={_table(pairs)}"
    return Race(partial(command, "preview", *flags))


@case("A CSV of pairs, loaded again", "the first time", 29_000)
def _load_again(pairs: int) -> Race:
    experiment = check_config(load_config("text_wsil", {"data.dir": str(_table(pairs))}))

    def load(cache: Path) -> None:
        before, os.environ["NWSIL_CACHE"] = os.environ.copy(), str(cache)
        experiment.load_task()
        os.environ.pop("NWSIL_CACHE")
        os.environ.update(before)

    def first() -> None:
        shutil.rmtree(kept)
        load(kept)

    return Race(partial(load, kept := new_folder()), first)


def _pictures(count: int) -> Path:
    """New ones at each call, so that no cache has them."""
    folder, rng = new_folder(), np.random.default_rng()
    for number, text in enumerate(scored(count)[0]):
        picture = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).resize((224, 224))
        picture.save(folder / f"{number}.jpg")
        (folder / f"{number}.txt").write_text(text)
    return folder


@case("nwsil features", "", 4)
def _features(count: int) -> Race:
    return Race(lambda: command("features", _pictures(count), "--kind=grid", "--out", new_folder()))


@case("Photographs, loaded again", "", 300)
def _photographs(count: int) -> Race:
    """By the demo set's encoder, so that the time is that of all but the model."""
    folder = _pictures(count)
    fields = {"data.dir": str(folder), "data.encoder": "colours"}
    return Race(check_config(load_config("photo_wsil", fields)).load_task)
