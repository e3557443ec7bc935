"""Whole runs with a discriminator, through the command line's entry points."""

import json

import pytest
from matplotlib.image import imread

from nwsil.__main__ import main as command
from nwsil.main import main
from nwsil.tasks.free import sweeps
from tests.training import tiny

PHASES = {"mle": "mle", "gan": "adversarial"}
FIELDS = {
    "method": "wsil-i",
    "max_length": 8,
    "checkpoint_every": 6,
    "temperatures": "0.3,1",
    "gan__samples": 2,
    "gan__signal": "both",
    "gan__rollouts": 1,
    "gan__leak__mle_every": 4,
    "gan__imitation__pool_size": 16,
    "gan__imitation__first_rate": 1.0,
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    config = tiny.config_file(folder, "text", PHASES, **FIELDS)
    assert main([config, f"--workdir={folder / 'run'}"]) == 0
    return config, folder / "run"


@pytest.fixture
def drawn(monkeypatch):
    """The panels of each chart that is drawn."""
    found, chart = [], sweeps.chart
    monkeypatch.setattr(sweeps, "chart", lambda *own: found.append(own[1]) or chart(*own))
    return found


def test_resuming_is_exact_with_a_discriminator_and_a_pool(finished, tmp_path, monkeypatch):
    config, unbroken = finished
    tiny.signal_during(monkeypatch, 6)
    flags = [config, f"--workdir={tmp_path}", "--config.temperatures="]
    assert [main(flags) for _ in range(3)] == [143, 143, 0]
    for phase in PHASES:
        tiny.assert_same_phase(tmp_path / phase, unbroken / phase)
    stored = " ".join(tiny.stored_arrays(tmp_path / "gan")["state"])
    assert all(name in stored for name in ("parameters-critic", "critic_optimizer", "pool-tokens"))


def test_a_run_plots_the_one_that_it_started_from_beside_it(finished, tmp_path, drawn):
    config, run = finished
    own = [f"--workdir={tmp_path}", f"--config.init_from={run / 'mle'}", "--config.phases=gan"]
    assert main([config, *own]) == 0
    labels = [line.label for line in drawn[1][0].lines]
    assert labels == ["mle (init_from)", "wsil-i", "training text"]


def test_the_charts_show_the_sweeps_and_the_log(finished, tmp_path, drawn):
    _, run = finished
    assert command(["plot", str(run), f"--out={tmp_path}"]) == 0
    for name in ("training.png", "quality_diversity.png"):
        assert imread(tmp_path / name).shape == imread(run / name).shape
    cool, plain = json.loads((run / "gan" / "sweep.json").read_text())["points"]
    assert plain == {"temperature": 1} | tiny.results(run)["phases"]["gan"]["test"]
    assert cool["Self-BLEU-2"] > plain["Self-BLEU-2"]
    pretrained, trained, _ = drawn[1][0].lines
    assert (pretrained.label, pretrained.reference) == ("leakgan-mle", True)
    assert (trained.xs, trained.ys) == tuple([cool[n], plain[n]] for n in ("Self-BLEU-2", "BLEU-2"))
    assert drawn[0][2].lines[0].ys == [tiny.log(run / "gan")[-1]["BLEU-4"]]


def test_a_folder_that_cannot_be_plotted_is_named(tmp_path, capsys):
    assert command(["plot", str(tmp_path)]) == 2
    for content in ({"data": "coco"}, {"trade_offs": 1}):
        (tmp_path / "results.json").write_text(json.dumps(content))
        assert command(["plot", str(tmp_path)]) == 2
    first, second, third = capsys.readouterr().err.splitlines()
    assert "has no results.json" in first
    assert "nothing to plot" in second
    assert "not as nwsil wrote it" in third


def test_ten_lines_train_and_the_collapse_is_reported_once(tmp_path, capsys):
    for split in ("train", "val", "test"):
        (tmp_path / f"{split}.txt").write_text("the cat sat .\n" * 9 + "a dog ran .\n")
    fields = {"method": "mle", "mle__steps": 60, "mle__batch_size": 16, "max_length": 6}
    fields |= {"data__units": "words"}
    config = tiny.config_file(tmp_path, "text", PHASES, mle__validate_every=20, **fields)
    run = tmp_path / "run"
    assert main([config, f"--workdir={run}", f"--config.data.dir={tmp_path}"]) == 0
    log = tiny.log(run / "mle")
    [warning] = [line["message"] for line in log if line["split"] == "warning"]
    assert "The generator has collapsed" in warning
    assert warning in capsys.readouterr().err
    phases = tiny.results(run)["phases"]
    assert list(phases) == ["mle"]
    assert phases["mle"]["val"]["NLL"] == min(line["NLL"] for line in log if "NLL" in line)


def test_a_saturated_discriminator_is_reported(tmp_path):
    fields = {"mle__steps": 160, "mle__batch_size": 32, "mle__learning_rate": 1e-9}
    fields |= {"method": "mle", "mle__critic__learning_rate": 0.02, "critic__dropout": 0.0}
    config = tiny.config_file(tmp_path, "text", PHASES, **fields)
    assert main([config, f"--workdir={tmp_path}"]) == 0
    warnings = [line["message"] for line in tiny.log(tmp_path / "mle") if "message" in line]
    assert warnings
    assert all("The discriminator is saturated" in warning for warning in warnings)
