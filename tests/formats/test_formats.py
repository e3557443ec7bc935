"""A tiny run of each format version, which every later nwsil must open whole."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.config import check_config, load_config
from nwsil.data.captions.demo import demo_captions
from nwsil.data.images.input_format import InputFormat
from nwsil.data.io.digests import file_digest
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.reports import page
from nwsil.runs import manifest
from nwsil.runs.checkpoints import current_name
from nwsil.runs.migration import Past, with_old_limits
from nwsil.schema import flatten
from tests.data.samples import damaged_copies
from tests.formats import file_configs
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
    run, phases = check_config(load_config(f"{HERE}/task_configs.py:{name}", {}))
    past = Past.of(HERE / f"version-1-{name}", resumes=True)
    assert check_config(recorded) == (with_old_limits(run, past), phases)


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
def test_a_stored_run_of_each_task_writes_the_same_text_and_takes_the_same_steps(name, tmp_path):
    stored = HERE / f"version-1-{name}"
    run = shutil.copytree(stored, tmp_path / "run")
    outputs = json.loads((run / "last" / "val_outputs.json").read_text())
    assert generated(name, nwsil.load(run), outputs) == [output["text"] for output in outputs]

    assert_resumes(stored, run, f"{HERE / 'task_configs.py'}:{name}")


def assert_resumes(stored, run, config):
    shutil.rmtree(run / "last" / "checkpoints" / "8")  # As if killed after step 4.
    assert main(["train", f"--config={config}", f"--workdir={run}"]) == 0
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


ON_FILES = [f"version-1-{name}" for name in file_configs.RUNS] + [
    "version-2-pairs",
    "version-2-chats",
]


@pytest.fixture
def in_the_checkout(monkeypatch):
    """Those runs name their data and their base by relative paths."""
    monkeypatch.chdir(HERE.parents[1])


@pytest.mark.parametrize("folder", ON_FILES)
def test_a_stored_run_on_a_file_keeps_its_text_its_limits_and_its_cut(
    folder, tmp_path, in_the_checkout, monkeypatch
):
    # Their logs have Wasserstein scores from when a number's vector was the mean of its digits'.
    monkeypatch.setattr("nwsil.data.vectors.with_numerals", lambda words, read: read(list(words)))
    name, run = folder.rpartition("-")[2], shutil.copytree(HERE / folder, tmp_path / "run")
    outputs = json.loads((path := run / "last" / "val_outputs.json").read_text("utf-8"))
    if name in ("pairs", "lora"):
        sources = [x["input"] for x in outputs]
        if folder.startswith("version-1"):  # It made each one line.
            sources = [x.replace(" in ", "\n in ") for x in sources]
        assert nwsil.load(run).generate(sources) == [x["text"] for x in outputs]
    path.unlink()
    assert_resumes(HERE / folder, run, f"{HERE / 'file_configs.py'}:{name}")
    again = json.loads(path.read_text("utf-8"))
    assert [x | {"statistics": 0} for x in again] == [x | {"statistics": 0} for x in outputs]


@pytest.mark.parametrize("name", ["pairs", "lora"])
def test_a_run_whose_file_was_misread_names_the_cause_and_its_cure_works(
    name, tmp_path, in_the_checkout, capsys
):
    # The released reader ignored this column, and so made the same run from this file.
    run = shutil.copytree(HERE / f"version-1-{name}", tmp_path / "run")
    with (HERE / "data" / "pairs.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    splits = ["test"] * 3 + ["train"] * len(rows)
    with (data := tmp_path / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [[*header, "split"], *([*x, splits[n]] for n, x in enumerate(rows))]
        )
    config = f"--config={HERE / 'file_configs.py'}:{name}"
    command = ["train", config, f"--workdir={run}", f"--config.data.dir={data}"]
    assert main(command) == 2
    assert "was trained on other data" in capsys.readouterr().err
    stored = json.loads((run / "fingerprints.json").read_text())
    stored["files"]["pairs.csv"] = file_digest(data)
    (run / "fingerprints.json").write_text(json.dumps(stored))
    assert main(command) == 2
    cause, _, flags = capsys.readouterr().err.rpartition("your command: ")
    assert "misread its data: it ignored the splits that the file names" in cause

    command += [*shlex.split(flags), "--config.phases=last"]
    assert main(command) == main(command) == 0
    assert main(["preview", *command[1:], "--json"]) == 0
    fed = [json.loads(x) for x in capsys.readouterr().out.splitlines() if x.startswith('{"split')]
    assert [x["references"][0].strip() for x in fed if x["split"] == "test"] == [
        x[1] for x in rows[:3]
    ]


@pytest.mark.parametrize("name", ["captions", "sentences"])
def test_a_run_from_a_stored_one_keeps_its_cut_and_so_its_vocabulary(
    name, tmp_path, in_the_checkout
):
    stored, config = HERE / f"version-1-{name}", f"--config={HERE / 'file_configs.py'}:{name}"
    command = ["train", config, f"--workdir={tmp_path}", f"--config.init_from={stored}"]
    assert main([*command, "--config.phases=last"]) == 0
    before, after = (json.loads((x / "fingerprints.json").read_text()) for x in (stored, tmp_path))
    assert after["parts"] == before["parts"]
    assert manifest.read_manifest(tmp_path)["format_version"] == manifest.FORMAT_VERSION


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


def test_a_stored_run_with_a_kl_penalty_and_an_anchor_resumes_to_the_same_state(tmp_path):
    stored = HERE / "version-1-penalised"
    run = shutil.copytree(stored, tmp_path / "run")
    shutil.rmtree(run / "p" / "checkpoints" / "8")
    assert main(["train", f"--config={run / 'run.json'}"]) == 0
    before, after = (tiny.stored_arrays(x / "p")["state"] for x in (stored, run))
    expected = {current_name(name): before[name] for name in before if current_name(name)}
    assert after.keys() == expected.keys() and len(after) < len(before)
    for name, values in expected.items():
        np.testing.assert_allclose(after[name], values, atol=1e-4, err_msg=name)
