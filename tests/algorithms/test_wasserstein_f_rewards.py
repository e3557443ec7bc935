"""The trainer's Wasserstein-F, alone and under the nested reward, against `TextReward`."""

import jax
import numpy as np
import pytest

import nwsil
from nwsil.algorithms.base import Groups, Rollouts, Text
from nwsil.algorithms.rewards import resemblance, score
from nwsil.data.captions.load import load_caption_data
from nwsil.data.pairs.demo_facts import demo_facts
from tests.training import tiny

F_ALONE = {"p__reward__cider": 0.0, "p__reward__wasserstein": 0.0, "p__reward__wasserstein_f": 1.0}
NESTED = {"transport__inner": "wasserstein-f"}


def step_of(task, objective, **fields):
    """A phase's rewards, a batch, and rollouts that are other inputs' references."""
    if task == "text_to_text":
        fields |= {"p__reward__coverage": 0.0}
    phase, _ = tiny.phase(task, objective, shapes_only=True, **F_ALONE, **fields)
    algorithm, batch = phase.program.algorithm, phase.stream.batch(0)

    def firsts(*shifts):
        return jax.tree.map(
            lambda x: np.stack([np.roll(x[:, 0], n, 0) for n in shifts], 1), batch.references
        )

    sentences = Groups(stored=firsts(0, 3), samples=firsts(0, 1, 2))
    text = algorithm.read_text(Rollouts(sentences), batch) if algorithm.read_text else Text()

    def texts(group):
        rows = zip(*group, strict=True)
        return [
            [phase.pipeline.text(ids[real]) for ids, real in zip(*row, strict=True)] for row in rows
        ]

    return algorithm.tables, sentences, batch.references, text, texts


def text_reward(task, metric):
    if task == "captioning":
        return nwsil.TextReward(load_caption_data("demo").splits["train"].captions, metric)
    return nwsil.TextReward([x.references for x in demo_facts().examples("train")], metric)


@pytest.mark.parametrize("task", ["captioning", "text_to_text"])
def test_a_run_trains_on_what_text_reward_gives(task):
    rewards, sentences, references, text, texts = step_of(task, "wsil-d", **NESTED)
    found = jax.jit(lambda *x: score(*x, nested=True, skip_stored=True))(
        rewards, sentences, references, text
    )
    plain, nested = (text_reward(task, x) for x in ("Wasserstein-F", "Nested-Wasserstein-F"))
    for row, (own, group) in enumerate(
        zip(texts(sentences.joined()), texts(references), strict=True)
    ):
        assert all(own)
        expected = plain(completions=own[2:], references=[group] * 3)
        np.testing.assert_allclose(found.task.samples[row], expected, atol=0.003)
        expected = nested(completions=own, references=[group] * 5)
        np.testing.assert_allclose(found.nested.joined()[row], expected, atol=0.02)
    assert np.ptp(found.task.samples) > 0.1


@pytest.mark.parametrize("objective", ["wsil-i", "sil-i"])
def test_samples_resemble_stored_sentences_by_it(objective):
    rewards, sentences, _, text, texts = step_of("text_to_text", objective, **NESTED)
    found, _ = jax.jit(lambda *x: resemblance(*x, nested=objective == "wsil-i"))(
        rewards, sentences, text, sentences.stored.present
    )
    reward = text_reward("text_to_text", "Wasserstein-F")
    samples, stored = texts(sentences.samples), texts(sentences.stored)
    for row, x, y in np.ndindex(found.shape):
        [expected] = reward(completions=[samples[row][x]], references=[stored[row][y]])
        assert found[row, x, y] == pytest.approx(expected, abs=0.003)


def test_a_text_run_takes_updates_on_it():
    phase, parameters = tiny.phase("text_to_text", "wsil-d", p__samples=2, **F_ALONE, **NESTED)
    _, log = tiny.advance(phase, parameters)
    assert all(np.isfinite(values).all() for values in log.values())
    assert log["reward"].max() > 0
