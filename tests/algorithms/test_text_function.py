"""A user's reward on text."""

import json

import jax
import numpy as np
import pytest

from nwsil.algorithms.base import Groups, Rollouts
from nwsil.algorithms.rewards import score
from nwsil.arrays import Sequences, take_rows
from nwsil.errors import InputError
from nwsil.plugins import load_plugin
from tests.training import tiny

SEEN = []


def words(prompts, completions, completion_ids, references, **kwargs):
    SEEN.append({"prompts": prompts, "references": references, "ids": completion_ids} | kwargs)
    return [len(text.split()) if number else None for number, text in enumerate(completions)]


async def later(completions, **kwargs):
    return np.ones(len(completions))


def fails_in_training(completions, **kwargs):
    return [1 / (len(completions) == 1)]


def phase(task, name, tmp_path, **fields):
    (path := tmp_path / "mine.py").write_text(open(__file__).read())  # noqa: SIM115
    made, parameters = tiny.phase(task, "scst", p__reward__text_function=f"{path}:{name}", **fields)
    return made, parameters


@pytest.mark.parametrize("task", ["captioning", "video", "translation", "text_to_text"])
def test_it_gets_each_completion_with_its_prompt_and_references(task, tmp_path):
    made, _ = phase(task, "words", tmp_path, p__reward__cider=0.0, p__reward__text_weight=0.5)
    batch, rewards = made.stream.batch(0), made.program.algorithm.tables
    tokens, mask = take_rows(batch.target, np.s_[:, None])
    sentences = Sequences(np.tile(tokens, (1, 3, 1)), mask & np.array([1, 0, 1], bool)[:, None])
    read_text = made.program.algorithm.read_text
    text = read_text(Rollouts(Groups(samples=sentences)), batch)
    found = jax.jit(score)(rewards, Groups(samples=sentences), batch.references, text)
    lengths = [
        len(made.pipeline.text(x[0][m[0]]).split()) for x, m in zip(tokens, mask, strict=True)
    ]
    expected = 0.5 * np.outer(lengths, [1, 0, 1])
    judged = expected > 0
    judged[0, 0] = False  # None
    np.testing.assert_array_equal(found.judged.samples, judged)
    np.testing.assert_allclose(found.task.samples[judged], expected[judged])
    seen = load_plugin(f"{tmp_path}/mine.py:words", "").__globals__["SEEN"][-1]
    examples = [made.stream.example(number) for number in np.repeat(batch.ids, 2)]
    assert seen["references"] == [list(x[1]) for x in examples]
    assert seen["prompts"] == [
        made.stream.reward_keywords(x)["prompts"] for x in np.repeat(batch.ids, 2)
    ]
    assert seen["ids"][0] == tokens[0][mask[0]].tolist()


def test_prompts_are_as_the_user_wrote_them_though_references_are_cut(tmp_path):
    rows = [
        {"source": f"a[{n}]={{x}}", "references": ["so " * (1 + 30 * (n % 2)) + str(n)]}
        for n in range(40)
    ]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    made, _ = tiny.phase("text_to_text", "scst", True, data__dir=str(path), max_length=12)
    assert made.stream.inputs == 32
    for number in range(made.stream.inputs):
        given = made.stream.reward_keywords(number)
        source, (reference,) = given["prompts"], given["references"]
        assert reference.startswith(*made.stream.example(number)[1])
        assert {"source": source, "references": [reference]} in rows


def test_style_transfer_adds_it_and_stops_at_a_fault(tmp_path):
    made, parameters = phase("style", "later", tmp_path, p__reward__text_weight=3.0)
    _, log = tiny.advance(made, parameters)
    assert (log["text_reward"] == 3).all() and (log["reward"] >= 3).all()


def test_a_fault_in_training_names_its_line(tmp_path):
    made, parameters = phase("captioning", "fails_in_training", tmp_path)
    with pytest.raises(InputError, match=r"mine.py, line \d+: ZeroDivisionError"):
        tiny.advance(made, parameters)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(answer, **_): return [1]", "missing 1 required positional argument: 'answer'"),
        ("def f(**_): return 1.0", "gave 1.0 for 1 completion"),
        ("def f(**_): return [1, 2]", r"gave \[1, 2\]"),
        ("def f(**_): return ['1']", "a finite number"),
        ("def f(**_): return [float('inf')]", "a finite number"),
    ],
)
def test_a_bad_function_is_refused_before_training(code, message, tmp_path):
    (path := tmp_path / "bad.py").write_text(code)
    with pytest.raises(InputError, match=message):
        tiny.phase("captioning", "scst", True, p__reward__text_function=f"{path}:f")


def test_sil_i_needs_a_reward_that_compares_sentences():
    with pytest.raises(InputError, match="sil-i compares samples with stored sentences"):
        tiny.phase("captioning", "sil-i", p__reward__text_function="m:f", p__reward__cider=0.0)
