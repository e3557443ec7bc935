"""Resuming on changed data or settings."""

import json
import shlex

import numpy as np
import pytest

from nwsil.config import check_config
from nwsil.data.images import regions
from nwsil.errors import InputError
from nwsil.main import main
from nwsil.runs import workdir
from nwsil.runs.migration import Past
from nwsil.training.run import identity_of
from tests.training import tiny

SPLITS = ("train", "val", "test")
BOX = {"label": "kite", "box": [0.5] * 4}


def write_data(folder, task):
    """The fields that name it, and the suffix of the files with its text."""
    for split in SPLITS:
        texts = [f"a {word} kite in {split}" for word in ("red", "blue", "green") * 4]
        for suffix in ("txt", "de", "en", "0", "1"):
            (folder / f"{split}.{suffix}").write_text("".join(f"{x} {suffix}\n" for x in texts))
        rows = [
            {"id": f"{split}{n}", "captions": [x], "objects": [BOX]}
            if task == "captioning"
            else {"source": f"{split} {n}", "references": [x]}
            for n, x in enumerate(texts)
        ]
        if task in ("captioning", "text_to_text"):
            (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    suffix = {"translation": "en", "text": "txt", "style": "1"}.get(task, "jsonl")
    for path in folder.glob("*.*") if suffix == "jsonl" else ():
        if path.suffix != ".jsonl":
            path.unlink()
    return {"data__dir": str(folder), "data__min_count": 1}, suffix


def claimed(run, task, **fields):
    """Fakes a run's checkpoint. The result checks that run against the data as it then is."""
    objective = "autoencoder" if task == "style" else "mle"

    def identity(stored=run, **changes):
        experiment = check_config(tiny.config(task, {"p": objective}, **fields | changes))
        return identity_of(
            loaded := experiment.load_task(Past.of(stored, resumes=True)), *experiment
        ), loaded

    first, loaded = identity(None)
    workdir.claim(run, first, None, loaded.pipeline.save)
    (run / "p" / "checkpoints" / "1").mkdir(parents=True)
    for name in ("checkpoints/1/checkpoint.json", "test_outputs.json"):
        (run / "p" / name).touch()
    return lambda **changes: workdir.check(run, identity(**changes)[0])


def edit(path, old="red", new="blue"):
    path.write_text((before := path.read_text()).replace(old, new, 1))
    return lambda: path.write_text(before)


@pytest.mark.parametrize("task", ["captioning", "text_to_text", "translation", "text", "style"])
def test_a_changed_file_of_any_split_is_named(task, tmp_path):
    (data := tmp_path / "data").mkdir()
    fields, suffix = write_data(data, task)
    check = claimed(tmp_path / "run", task, **fields)
    for split, word in zip(SPLITS, ("training", "validation", "test"), strict=True):
        restore = edit(data / f"{split}.{suffix}")
        with pytest.raises(InputError, match=f"the {word} split changed, in {split}.{suffix}. "):
            check()
        restore()
    edit(data / f"val.{suffix}", "\n", "\r\n")  # Another way to save the same.
    check(data__dir=str(data.rename(tmp_path / "moved")))

    edit(tmp_path / "moved" / f"test.{suffix}")
    (tmp_path / "run" / "p" / "test_outputs.json").unlink()  # It has not been scored.
    check(data__dir=str(tmp_path / "moved"))
    edit(tmp_path / "moved" / f"val.{suffix}")
    (tmp_path / "run" / "fingerprints.json").unlink()  # As in the first release.
    check(data__dir=str(tmp_path / "moved"))


@pytest.mark.parametrize(
    ("kind", "huge"), [("tag_lstm", False), ("top_down", False), ("top_down", True)]
)
def test_changed_features_and_vectors(kind, huge, tmp_path, monkeypatch):
    monkeypatch.setattr(regions, "WHOLE_BYTES", 10 if huge else 1 << 30)
    fields, _ = write_data(tmp_path, "captioning")
    ids, table = [f"{x}{n}" for x in SPLITS for n in range(12)], np.ones((36, 3, 4), np.float32)
    (tmp_path / "f.ids.txt").write_text("\n".join(ids))
    np.save(features := tmp_path / "f.npy", table)
    (vectors := tmp_path / "v.vec").write_text("kite 1 0\nred 0 1\n")
    fields |= {"data__features": str(features), "vectors__path": str(vectors), "model__kind": kind}
    check = claimed(tmp_path / "run", "captioning", **fields)
    restore = edit(vectors, "0 1", "1 1")
    with pytest.raises(InputError, match=r"the word vectors .*v.vec changed"):
        check()
    restore()
    table[17] = 2
    np.save(features, table)
    with pytest.raises(InputError, match=r"the val features in config.data.features changed"):
        check()


def test_changed_objects_are_refused_and_changed_code_is_named(tmp_path, caplog):
    fields, _ = write_data(tmp_path, "captioning")
    (code := tmp_path / "mine.py").write_text(
        "import nwsil.models.recurrent as r\nred = r.TagLstm\n"
    )
    check = claimed(tmp_path / "run", "captioning", model__kind=f"{code}:red", **fields)
    edit(code, "\n", "  # new\n")
    check()
    assert "mine.py has changed since this run last trained" in caplog.text
    edit(tmp_path / "val.jsonl", "[0.5, 0.5, 0.5", "[0.5, 0.5, 0.9")
    with pytest.raises(InputError, match=r"the validation split changed, in val.jsonl"):
        check()


def test_the_refusal_of_more_steps_gives_a_command_that_works(tmp_path, capsys):
    fields = {"data__max_eval_images": 2, "score_test": False}
    command = [
        tiny.config_file(tmp_path, "captioning", {"mle": "mle"}, **fields),
        f"--workdir={tmp_path}/run",
    ]
    assert main(command) == 0
    assert main(command := [*command, "--config.mle.steps=24"]) == 2
    assert main(command + shlex.split(capsys.readouterr().err.rpartition("your command: ")[2])) == 0
    before, after = (tiny.log(tmp_path / name / "mle") for name in ("run", "run-longer"))
    assert after[-1]["step"] == 12 and after[1]["loss"] < before[0]["loss"]
