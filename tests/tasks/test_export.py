"""An export loses nothing, whatever its folder is and whatever happens meanwhile."""

import json
import os
import shutil
from pathlib import Path

import filelock
import pytest
from safetensors import SafetensorError, safe_open

from nwsil.__main__ import main
from nwsil.data.io.empty_folder import STAGING
from nwsil.tasks import export
from tests.pretrained import ours


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    base = shutil.copytree(ours.MODELS / "qwen3", folder / "base")  # It is bfloat16.
    (base / "merges.txt").write_text("a b")
    settings = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(settings | {"model_max_length": 77}))
    fields = {"model.pretrained": base, "model.lora_rank": 2, "model.lora_targets": "q_proj"}
    assert ours.train(folder / "run", fields | {"phases": "mle", "data.max_source_length": 90}) == 0
    return folder / "run"


def exported(run, out, *flags):
    return main(["export", str(run), f"--out={out}", *flags])


def while_saving(monkeypatch, happens):
    save = export.save_file
    monkeypatch.setattr(export, "save_file", lambda *arguments: (happens(), save(*arguments)))


def test_it_keeps_the_bases_number_type_and_tokenizer(run, tmp_path, capsys):
    assert exported(run, tmp_path) == 0
    with safe_open(tmp_path / "model.safetensors", "np") as file:
        assert {file.get_slice(name).get_dtype() for name in file.keys()} == {"BF16"}  # noqa: SIM118
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "bfloat16"
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["model_max_length"] == 77
    assert (tmp_path / "merges.txt").read_text() == "a b"
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    assert "has not finished" not in capsys.readouterr().err


def test_an_adapter_has_only_its_targets(run, tmp_path):
    assert exported(run, tmp_path, "--adapter") == 0
    with safe_open(tmp_path / "adapter_model.safetensors", "np") as file:
        assert [name.split(".")[-3] for name in file.keys()] == ["q_proj"] * 4  # noqa: SIM118
    assert not (tmp_path / "config.json").exists()


def test_a_link_stays_a_link_and_the_current_folder_will_do(run, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "far")
    assert exported(run, tmp_path / "link") == 0
    assert (tmp_path / "link").is_symlink() and (tmp_path / "far" / "config.json").exists()
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert exported(run, ".") == 0
    assert sorted(os.listdir()) == sorted(os.listdir(tmp_path / "far"))


@pytest.mark.parametrize(("name", "status"), [("notes.txt", 0), ("config.json", 2)])
def test_a_file_that_appears_meanwhile_is_kept(run, name, status, tmp_path, monkeypatch):
    while_saving(monkeypatch, lambda: (tmp_path / name).write_text("mine"))
    assert exported(run, tmp_path) == status
    assert (tmp_path / name).read_text() == "mine" and not (tmp_path / STAGING).exists()


def test_a_full_disk_gets_one_message_and_leaves_nothing(run, tmp_path, monkeypatch, capsys):
    def fails():
        raise SafetensorError("No space left on device (os error 28)")

    while_saving(monkeypatch, fails)
    assert exported(run, tmp_path / "out") == 2
    assert "No space left" in capsys.readouterr().err and not os.listdir(tmp_path)


def test_what_a_kill_leaves_is_visible_and_cleared_by_the_next_export(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        while_saving(patch, lambda: shutil.copytree(tmp_path / "out", tmp_path / "killed"))
        assert exported(run, tmp_path / "out") == 0
    killed = tmp_path / "killed"
    assert os.listdir(killed) == [STAGING]
    with filelock.FileLock(killed / STAGING / "lock"):
        assert exported(run, killed) == 2
        shutil.copytree(killed, again := tmp_path / "again")
    assert exported(run, again) == 0
    assert sorted(os.listdir(again)) == sorted(os.listdir(tmp_path / "out"))


def test_an_unfinished_run_is_said_to_be_so(run, tmp_path, capsys):
    Path(shutil.copytree(run, tmp_path / "run"), "results.json").unlink()
    assert exported(tmp_path / "run", tmp_path / "out") == 0
    assert "has not finished its phase mle" in capsys.readouterr().err
