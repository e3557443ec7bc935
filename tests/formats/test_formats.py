"""A tiny run of each format version, which every later nwsil must open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.config import check_config, load_config
from nwsil.data.captions.demo import demo_captions
from nwsil.data.images.input_format import InputFormat
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.reports import page
from nwsil.runs import manifest
from nwsil.schema import flatten
from tests.data.samples import damaged_copies
from tests.formats.task_configs import RUNS
from tests.training import tiny

HERE = Path(__file__).parent
VERSIONS = [HERE / f"version-{number}" for number in range(1, manifest.FORMAT_VERSION + 1)]


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_run_generates_reports_and_resumes(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    outputs = (run / "wsil" / "val_outputs.json").read_text()
    texts = [output["text"] for output in json.loads(outputs)]
    assert nwsil.load(run).generate(demo_captions().splits["val"].objects[:4]) == texts
    assert main(["report", str(run), f"--out={tmp_path / 'report.html'}"]) == 0

    buffer = (run / "wsil" / "buffer.json").read_text()
    (run / "wsil" / "buffer.json").unlink()
    assert main(["train", f"--config={HERE / 'config.py'}", f"--workdir={run}"]) == 0
    assert (run / "wsil" / "buffer.json").read_text() == buffer
    before, after = (json.loads((x / "results.json").read_text())["phases"] for x in (stored, run))
    for name, phase in before.items():
        after[name]["val"] = {metric: after[name]["val"][metric] for metric in phase["val"]}
        assert after[name] == phase | {"val": pytest.approx(phase["val"], abs=0.01)}


def test_a_stored_run_goes_on_with_its_recorded_settings_when_its_config_has_changed(
    tmp_path, capsys
):
    run = shutil.copytree(VERSIONS[0], tmp_path / "run")
    changed = [f"--config={HERE / 'config.py'}", "--config.wsil.temperature=0.5"]
    assert main(["train", *changed, f"--workdir={run}"]) == 2
    (run / "results.json").unlink()
    assert main(["train", capsys.readouterr().err.split()[-1]]) == 0
    assert (run / "results.json").exists()
    before, after = (flatten(manifest.read_manifest(x)["config"]) for x in (VERSIONS[0], run))
    assert {field: after[field] for field in before} == before


@pytest.mark.parametrize("name", RUNS)
def test_the_recorded_settings_of_each_task_are_those_of_its_config(name):
    recorded = load_config(str(HERE / f"version-1-{name}" / "run.json"), {})
    assert check_config(recorded) == check_config(load_config(f"{HERE}/task_configs.py:{name}", {}))


def generated(name, trained, outputs):
    """The validation split's outputs again, from inputs as a user would give them."""
    inputs = [output["input"] for output in outputs]
    if name == "adversarial":
        return trained.generate(count=len(outputs))
    if name == "style":
        return trained.generate(inputs[:2], style=1) + trained.generate(inputs[2:], style=0)
    if name == "video":
        scenes = demo_captions().splits["val"].objects[: len(outputs)]
        inputs = [[(a, x - w / 2, x + w / 2) for a, (x, _, w, _) in boxes] for boxes in scenes]
    return trained.generate(inputs)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_stored_run_of_each_task_writes_the_same_text_and_takes_the_same_steps(
    version, name, tmp_path
):
    stored = HERE / f"{version.name}-{name}"
    run = shutil.copytree(stored, tmp_path / "run")
    outputs = json.loads((run / "last" / "val_outputs.json").read_text())
    assert generated(name, nwsil.load(run), outputs) == [output["text"] for output in outputs]

    shutil.rmtree(run / "last" / "checkpoints" / "8")  # As if killed after step 4.
    assert main(["train", f"--config={HERE / 'task_configs.py'}:{name}", f"--workdir={run}"]) == 0
    found, expected = (tiny.stored_arrays(x / "last")["state"] for x in (run, stored))
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        squares = expected.get(f"optimizer-1-0-nu-{key.removeprefix('parameters-')}")
        known = ... if squares is None else ~tiny.is_rounding(squares)
        np.testing.assert_allclose(found[key][known], array[known], 1e-3, 1e-4, err_msg=key)
    for line, released in zip(tiny.log(run / "last"), tiny.log(stored / "last"), strict=True):
        assert line.pop("split") == released.pop("split")
        assert {x: line[x] for x in released} == pytest.approx(released, rel=1e-3, abs=1e-4)
    assert manifest.read_manifest(run) == manifest.read_manifest(stored)


@pytest.mark.parametrize(
    "name", ["run.json", "vocabulary.json", "wsil/checkpoints/4/checkpoint.json"]
)
def test_a_newer_version_is_refused(name, tmp_path):
    run = shutil.copytree(VERSIONS[-1], tmp_path / "run")
    (run / name).write_text(
        json.dumps(json.loads((run / name).read_text()) | {"format_version": 99})
    )
    with pytest.raises(nwsil.InputError, match=r"has format version 99.*Upgrade nwsil"):
        nwsil.load(run)


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "results.json",
        "wsil/val_outputs.json",
        "wsil/buffer.json",
        "inputs.json",
        "vocabulary.json",
    ],
)
def test_a_damaged_file_of_a_run_never_gives_a_traceback(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(page, "chart", lambda *_: b"")
    monkeypatch.setattr("nwsil.evaluation.significance.RESAMPLES", 100)
    run = shutil.copytree(VERSIONS[-1], tmp_path / "run")
    copies, refused = list(damaged_copies(json.loads((run / name).read_text()))), 0
    for content in copies[:: len(copies) // 60 + 1]:
        (run / name).write_text(json.dumps(content))
        statuses = {
            main(["report", str(run), f"--out={tmp_path / 'x.html'}"]),
            main(["compare", str(run)]),
        }
        try:
            InputFormat.load(run), Vocabulary.load(run / "vocabulary.json")
        except nwsil.InputError:
            statuses.add(2)
        assert statuses <= {0, 2}
        refused += 2 in statuses
    assert refused > 3
