"""Whole runs on the tiny models."""

import json
import shutil

import jax
import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.algorithms.method import Context
from nwsil.algorithms.registry import WITH_REFERENCES
from nwsil.algorithms.reward_tables import RewardSettings
from nwsil.algorithms.settings import TransportSettings
from nwsil.arrays import Sequences
from nwsil.config import check_config, load_config
from nwsil.data.batches import Ragged
from nwsil.training.compilation import Mode
from nwsil.training.fit import traced_programs
from nwsil.training.phase import make_phase
from tests.pretrained import ours
from tests.pretrained.ours import SOURCES, loaded, train
from tests.training import tiny


def greedy_texts(folder, prompt):
    """Of an exported model, read as any other."""
    tuning, network = ours.load(folder, prompt=prompt)
    banned = json.loads((folder / "generation_config.json").read_text())["suppress_tokens"]

    def decode(network, inputs):
        policy = nwsil.Policy(~np.isin(np.arange(tuning.model.vocabulary_size), banned))
        decoder = network.decoder(network.encode(inputs), 60)
        return nwsil.greedy_decode(*decoder, policy, max_length=60, **network.bounds).tokens

    found = ours.compiled(decode, network, ours.prompts(tuning, SOURCES))
    return list(map(tuning.origin.target.decode, found))


def test_a_lora_run_resumes_generates_and_exports(tmp_path, monkeypatch, capsys):
    base = shutil.copytree(ours.MODELS / "qwen2", tmp_path / "base")
    (tmp_path / "mine.py").write_text(
        "def reward(completions, **kwargs):\n    return [len(x) / 9 for x in completions]\n"
    )
    fields = {"model.pretrained": base, "model.lora_rank": 2, "model.prompt": "chat"}
    fields |= {"phases": "wsil", "wsil.samples": 2, "wsil.kl_weight": 0.1, "wsil.select_by": "last"}
    fields |= {"wsil.reward.text_function": f"{tmp_path}/mine.py:reward"}
    fields |= {"wsil.reward.coverage": 0, "data.max_source_length": 90}
    run = tmp_path / "run"
    assert train(tmp_path / "straight", fields) == 0
    with monkeypatch.context() as patch:
        tiny.signal_during(patch, 5)
        assert train(run, fields) == 143
    assert train(run, fields) == 0
    tiny.assert_same_phase(run / "wsil", tmp_path / "straight" / "wsil")
    line = tiny.log(run / "wsil")[1]
    assert line["text_reward"] > 1 and line["kl"] != 0
    stored = tiny.stored_arrays(run / "wsil")
    assert all("lora" in name for name in [*stored["best"], *stored["state"]] if "layers" in name)
    assert not any("embed" in name for name in stored["state"])

    assert main(["export", str(run), f"--out={tmp_path}/out"]) == 0
    assert greedy_texts(tmp_path / "out", "chat") == nwsil.load(run).generate(SOURCES)
    assert greedy_texts(tmp_path / "out", "chat") != greedy_texts_of_base(base, tmp_path)
    assert main(["report", str(run), f"--out={tmp_path}/report.html"]) == 0
    assert main(["compare", str(run), str(tmp_path / "straight"), "--split=val"]) == 0

    capsys.readouterr()
    assert main(["export", str(run), f"--out={tmp_path}/out"]) == 2
    assert train(run, fields | {"model.prompt": "{source}:"}) == 2
    with (base / "model.safetensors").open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"ab")
    assert train(run, fields) == main(["export", str(run), f"--out={tmp_path}/new"]) == 2
    shutil.rmtree(base)
    with pytest.raises(nwsil.InputError, match="which is gone"):
        nwsil.load(run)
    errors = capsys.readouterr().err
    assert "not an empty folder" in errors and "was trained with 'chat'" in errors
    assert errors.count("have changed since this run began") == 2


def greedy_texts_of_base(base, tmp_path):
    shutil.copy(
        tmp_path / "out" / "generation_config.json",
        copy := shutil.copytree(base, tmp_path / "copy"),
    )
    return greedy_texts(copy, "chat")


def test_a_fully_tuned_run_learns_and_needs_no_base(tmp_path, monkeypatch, caplog):
    base, run = shutil.copytree(ours.MODELS / "t5", tmp_path / "base"), tmp_path / "run"
    fields = {"model.pretrained": base, "phases": "smooth", "model.dropout": 0.1}
    fields |= {"smooth.steps": 20, "smooth.select_by": "last"}
    assert train(run, fields | {"data.max_source_length": 50, "data.test_source_length": 200}) == 0
    first, *_, last = (x for x in tiny.log(run / "smooth") if x["split"] == "train")
    assert last["loss"] < first["loss"] - 0.2 and 0 < last["own_share"] < 1
    assert json.loads((run / "run.json").read_text())["config"]["smooth"]["token"]["top_k"] == 64
    shutil.rmtree(base)
    monkeypatch.setattr("nwsil.tasks.export._SHARD_BYTES", 20_000)
    assert main(["export", str(run), f"--out={tmp_path}/out"]) == 0
    assert (tmp_path / "out" / "model.safetensors.index.json").exists()
    assert greedy_texts(tmp_path / "out", "") == nwsil.load(run).generate(SOURCES)


def test_only_a_pretrained_run_is_exported(tmp_path, capsys):
    run = ours.MODELS.parents[1] / "formats" / "version-1-translation"
    assert main(["export", str(run), f"--out={tmp_path}/out"]) == 2
    assert "did not start from config.model.pretrained" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["t5", "llama"])
def test_rewards_are_the_scorers_on_the_decoded_text(name):
    task, run, _ = loaded(name, {"max_length": 200})
    target, inputs = task._data.target, task._data.as_given
    outputs = ["Elm Yard is an inn in Holt, near the river.", "The couch cannot hold 1,200 guests"]
    transport = TransportSettings(beta=0.5, iterations=150)  # The scorer's.
    context = Context(target.vocabulary, task.pipeline.text, task, run.max_length, transport)

    def padded(texts):
        ids = Ragged.of(list(map(target.vocabulary.ended, target.encode_all(texts))))
        return Sequences(*ids.padded(np.arange(len(texts))[None], 200))

    references = inputs[0].references
    weights = RewardSettings(cider=0.0, wasserstein=1.0)
    found = tiny.rewards_of(weights, context, padded(outputs), padded(references))
    expected = nwsil.score(outputs, [references] * 2, metrics="Wasserstein").items
    np.testing.assert_allclose(100 * found[0], [x["Wasserstein"] for x in expected], atol=0.01)


LOSSES = [
    "tok-seq-cider-refs",
    "seq-lazy-similar-batch",
    "seq-edit-all",
    "tok-seq-closed-hamming-all",
]


@pytest.mark.parametrize("objective", [*(x for x in WITH_REFERENCES if x != "smoothed"), *LOSSES])
def test_every_objective_takes_a_pretrained_model(objective):
    """Tracing shows that the parts fit. What each objective computes is tested on its own."""
    phase = "smooth" if objective in LOSSES else "mle" if objective == "mle" else "wsil"
    fields = {"phases": phase, f"{phase}.{'loss' if phase == 'smooth' else 'objective'}": objective}
    task, run, phases = loaded("t5" if len(objective) % 2 else "llama", fields)
    _, before, (after, metrics) = tiny.traced_step(make_phase(phase, task, run, phases[phase]))
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, before) and "loss" in metrics


@pytest.mark.parametrize("name", ["t5", "llama"])
def test_a_step_lowers_for_accelerators_with_its_base_as_an_argument(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    fields = {"model.lora_rank": 2, "model.base_dtype": "bfloat16", "precision": "bfloat16"}
    task, run, phases = loaded(
        name, fields | {"phases": "wsil", "reward_units": "tokens", "wsil.reward.coverage": 0}
    )
    phase = make_phase("wsil", task, run, phases["wsil"])
    assert phase.mode == Mode("dense", "bfloat16")
    text = traced_programs(phase)[-1].lower(lowering_platforms=("cuda",)).as_text()
    signature = next(line for line in text.splitlines() if "@main" in line)
    assert f"x{task.pipeline.model.vocabulary_size}x16xui16>" in signature


def test_a_pretrained_model_gets_its_own_defaults_and_flags_win():
    def rates(**fields):
        config = load_config("text_wsil:quick", {x.replace("__", "."): fields[x] for x in fields})
        return config.mle.learning_rate, config.wsil.learning_rate

    scratch, full = rates(), rates(model__pretrained="m")
    lora = rates(model__pretrained="m", model__lora_rank="8")
    assert full[0] < lora[0] < scratch[0]
    assert rates(model__pretrained="m", mle__learning_rate="0.5") == (0.5, full[1])
    for name in ("e2e_wsil", "commongen_wsil"):
        assert check_config(load_config(f"{name}:pretrained", {})).run.model.pretrained
    assert load_config("commongen_wsil:pretrained", {}).wsil.reward.coverage == 0
