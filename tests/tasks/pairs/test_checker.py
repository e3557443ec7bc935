"""RL on prompts without references, by functions that check the answers."""

import json

import jax
import numpy as np
import pytest

from nwsil.__main__ import main
from nwsil.algorithms.base import Given, Groups, Rollouts
from nwsil.algorithms.text_function import TextFunctions, TextFunctionSettings
from nwsil.arrays import Sequences
from nwsil.objectives.policy_gradient import advantages
from nwsil.plugins import load_plugin
from tests.pretrained import ours
from tests.training import tiny

CODE = """
import asyncio

SEEN, GATE = [], asyncio.Semaphore(1)

def has_letter(completions, letter, **others):
    SEEN.append(others | {"completions": completions})
    texts = [x if isinstance(x, str) else x[0]["content"] for x in completions]
    return [float(y in x) for x, y in zip(texts, letter)]

async def brief(completion_ids):
    async def one(ids):
        async with GATE:
            await asyncio.sleep(0)
        return float("nan") if len(ids) % 2 else -len(ids) / 100
    return await asyncio.gather(*map(one, completion_ids))

def constant(completions, **_):
    return [1] * len(completions)
"""


def written(tmp_path, prompt=lambda text: text, answered=0):
    (tmp_path / "mine.py").write_text(CODE + f"# {tmp_path}")
    rows = [{"prompt": prompt(f"Say {n} words."), "letter": "aeo"[n % 3]} for n in range(40)]
    rows = [row | {"completion": "a tree"} if n < answered else row for n, row in enumerate(rows)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "rows.jsonl"


def functions(tmp_path, *names):
    return ",".join(f"{tmp_path}/mine.py:{name}" for name in names)


def test_a_pretrained_model_learns_from_chats_without_answers(tmp_path, capsys):
    data = written(tmp_path, lambda text: [{"role": "user", "content": text}])
    fields = {"data.dir": data, "model.pretrained": ours.MODELS / "qwen2", "max_length": 8}
    fields |= {"wsil.reward.text_function": functions(tmp_path, "has_letter", "brief")}
    run = tmp_path / "run"
    assert ours.train(run, fields | {"wsil.steps": 6}) == 0
    assert "the run skips: mle" in capsys.readouterr().err
    line = next(x for x in tiny.log(run / "wsil") if x["split"] == "train")
    assert 0 < line["text_reward/has_letter"] < 1 and line["text_reward/brief"] < 0
    results = json.loads((run / "results.json").read_text())
    assert list(results["phases"]) == ["wsil"]
    assert (
        results["baselines"]["untouched"]["val"].keys() == results["phases"]["wsil"]["val"].keys()
    )
    seen = load_plugin(functions(tmp_path, "has_letter"), "").__globals__["SEEN"][-1]
    assert seen["prompts"][0][0]["role"] == "user" and seen["references"][0] == []
    assert seen["completions"][0][0]["role"] == "assistant"
    stored = [
        x
        for one in json.loads((run / "wsil" / "buffer.json").read_text())["sample"]
        for x in one["stored"]
    ]
    assert max(x["score"] for x in stored) > 0.9
    assert main(["report", str(run), f"--out={tmp_path}/report.html"]) == 0
    assert main(["preview", f"--config={run}/run.json"]) == 0


def test_answered_rows_teach_the_likelihood_and_all_rows_rl(tmp_path, capsys):
    fields = {"data.dir": written(tmp_path, answered=20), "wsil.objective": "wsil-i"}
    fields |= {"wsil.reward.text_function": functions(tmp_path, "constant"), "max_length": 8}
    fields |= {"model.hidden_size": 8, "model.embedding_size": 8, "model.attention_size": 8}
    fields |= {f"wsil.reward.{name}": 0 for name in ("cider", "wasserstein_f", "coverage")}
    fields["wsil.imitation.visits"] = 0
    run = tmp_path / "run"
    assert ours.train(run, fields) == 0
    assert "No input's samples have differed in reward" in capsys.readouterr().err
    buffer = json.loads((run / "wsil" / "buffer.json").read_text())
    assert buffer["capacity"] == 2 * 32
    assert {bool(one["references"]) for one in buffer["sample"]} == {False, True}


def test_prompts_alone_are_refused_without_a_checker(tmp_path, capsys):
    assert ours.train(tmp_path / "run", {"data.dir": written(tmp_path)}) == 2
    assert "For RL without them, set reward.text_function" in capsys.readouterr().err


def test_only_a_stored_success_is_worth_resembling(tmp_path):
    fields = {"data__dir": str(written(tmp_path)), "p__samples": 2, "p__batch_size": 2}
    fields |= {"p__reward__text_function": functions(tmp_path, "has_letter"), "max_length": 12}
    fields |= {"p__imitation__form": "summed", "p__baseline": "leave_one_out"}
    made, parameters = tiny.phase("text_to_text", "wsil-i", **fields)
    batch, algorithm = made.stream.batch(0), made.program.algorithm
    letter = [made.stream.reward_keywords(int(x))["letter"] for x in batch.ids]

    def padded(rows):
        tokens = np.zeros((2, len(rows[0]), 12), np.int32)
        for place in np.ndindex(tokens.shape[:2]):
            ids = made.pipeline._target.encode(rows[place[0]][place[1]])
            tokens[place][: len(ids)] = ids
        return Sequences(tokens, tokens > 0)

    stored = padded([[f"7 {letter[0]}"], ["7"]])  # The first is a success.
    rollouts = Rollouts(Groups(stored=stored, samples=padded([["7", "12"]] * 2)))
    state = algorithm.init(parameters, made.stream.inputs)
    given = Given(made.program.network, algorithm.tables, state, batch, None)

    @jax.jit
    def weigh(rollouts, text):
        return algorithm.reward(given._replace(text=text), rollouts).weighted.weights

    weights = weigh(rollouts, algorithm.read_text(rollouts, batch))
    assert weights[0, 0] > 0 > weights[0, 1] and not weights[1].any()


@pytest.mark.parametrize("baseline", ["leave_one_out", "group", "greedy", "none"])
def test_a_sample_without_a_reward_is_left_out_of_the_baseline(baseline):
    rewards, present = np.array([1.0, np.nan, 4.0, 2.5]), np.array([True, False, True, True])
    how = {"baseline": baseline, "greedy_reward": 2.0}
    found = np.asarray(advantages(rewards, present=present, **how))
    np.testing.assert_allclose(found[present], advantages(rewards[present], **how), atol=1e-6)
    assert found[1] == 0
    assert not np.asarray(advantages(rewards, present=np.zeros(4, bool), **how)).any()


def test_several_functions_are_weighed_and_summed_where_they_apply(tmp_path):
    written(tmp_path)
    settings = {"text_function": functions(tmp_path, "brief", "constant"), "text_weights": "100, 2"}
    rows = [{"completions": "", "completion_ids": [0] * count} for count in (1, 2, 4)]
    for _ in range(2):  # The module's semaphore is bound to the first event loop that waits on it.
        total, each = TextFunctions(TextFunctionSettings(**settings))(rows)
        np.testing.assert_allclose(total, [2, 0, -2], atol=1e-6)
    assert list(each) == ["text_reward/brief", "text_reward/constant"]
