"""`nwsil.train`."""

import gc
import json
import logging
import signal

import jax
import numpy as np
import pytest

import nwsil
from nwsil.data.records.columns import Columns
from nwsil.data.records.in_memory import as_file
from nwsil.data.records.reading import read_records
from nwsil.main import main
from tests.training import tiny

ROWS = [{"input": f"inn {n}", "output": f"Inn {n}:\n  open."} for n in range(30)]
FIELDS = {"model.embedding_size": 8, "model.hidden_size": 8, "phases": ["mle"], "mle": {"steps": 4}}
FIELDS |= {"decode.method": "greedy", "score_test": True, "mle.learning_rate": 1e-2}


def process_settings():
    loggers = [logging.getLogger(name) for name in ("", "nwsil", "absl")]
    return (
        dict(jax.config.values),
        gc.get_threshold(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        [(one.level, list(one.handlers), one.propagate) for one in loggers],
    )


def test_records_in_memory_train_as_their_file_does_and_the_process_is_unchanged(tmp_path):
    train, before = nwsil.train, process_settings()
    model = train("text_wsil:quick", FIELDS | {"data.dir": ROWS}, workdir=tmp_path / "python")
    assert process_settings() == before

    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    flags = ["model.embedding_size=8", "model.hidden_size=8", "phases=mle", "mle.steps=4"]
    flags += ["decode.method=greedy", "mle.learning_rate=0.01", f"data.dir={file}"]
    command = ["--config=text_wsil:quick", f"--workdir={tmp_path / 'command'}"]
    assert main([*command, *(f"--config.{flag}" for flag in flags)]) == 0
    tiny.assert_same_phase(tmp_path / "python" / "mle", tmp_path / "command" / "mle")
    expected = tiny.results(tmp_path / "command")["phases"]["mle"]["test"]
    assert model.results["phases"]["mle"]["test"] == expected
    assert model.generate(["inn 3"]) == nwsil.load(tmp_path / "command").generate(["inn 3"])


def test_an_interrupted_run_saves_frees_its_folder_and_resumes(tmp_path, monkeypatch):
    config = tiny.config("captioning", {"p": "mle"})
    tiny.signal_during(monkeypatch, 4, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        nwsil.train(config, workdir=tmp_path)
    assert [path.name for path in (tmp_path / "p" / "checkpoints").iterdir()] == ["8"]
    assert nwsil.train(config, workdir=tmp_path).results["phases"]["p"]["best_step"] == 12


def read(data):
    columns = Columns()
    return [row[1:4] for row in columns.rows(read_records(as_file(data, "x"), columns.is_column))]


def test_every_form_of_records_gives_the_same_rows():
    import pandas as pd

    expected = [(row["input"], [row["output"]], "") for row in ROWS]
    frame = pd.DataFrame(ROWS, index=range(100, 130)).assign(when=pd.Timestamp(2020, 1, 1))
    assert read(ROWS) == read(frame) == read(iter(ROWS)) == read(frame.to_dict("list")) == expected
    by_split = read({"train": frame[:20], "test": ROWS[20:]})
    assert [split for *_, split in by_split] == ["train"] * 20 + ["test"] * 10
    gaps = pd.DataFrame({"input": ["a", "b"], "output": pd.array(["c", pd.NA], "string")})
    assert read(gaps) == [("a", ["c"], ""), ("b", [], "")]
    assert read([{"input": np.int64(7), "references": np.array(["x", "y"])}])[0][:2] == (
        "7",
        ["x", "y"],
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data.dir": []}, "Give a path, or some records"),
        ({"data.dir": [{"input": object()}]}, "Leave that column out"),
        ({"mle.stpes": 3}, "mle.steps"),
        ({"init_from": None}, "init_from is None"),
    ],
)
def test_bad_fields_are_refused_before_anything_is_written(fields, message, tmp_path):
    with pytest.raises(nwsil.InputError, match=message):
        nwsil.train("text_wsil:quick", fields, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
