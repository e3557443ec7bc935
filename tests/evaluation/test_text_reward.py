import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import ot
import pytest

import nwsil
from nwsil.data.pairs.demo_facts import demo_facts

CORPUS = [list(x.references) for x in demo_facts().examples("val")]
COMPLETIONS = [CORPUS[0][0], CORPUS[1][0], "", "An inn by the sea.", CORPUS[2][-1]]
REFERENCES = [CORPUS[0]] * 3 + [CORPUS[2]] * 2


@pytest.mark.parametrize(
    "metric",
    str.split("Wasserstein-F Wasserstein-IDF Wasserstein-Pooled CIDEr BLEU-2 ROUGE-L rougeL chrF"),
)
def test_it_is_the_scorers_metric_with_the_corpuss_idf_in_any_batch(metric):
    reward = pickle.loads(pickle.dumps(nwsil.TextReward(CORPUS, metric)))
    items = nwsil.score(COMPLETIONS, REFERENCES, metrics=metric, idf=nwsil.idf_table(CORPUS)).items
    found = reward(completions=COMPLETIONS, references=REFERENCES, trainer_state=None)
    assert found == pytest.approx([item[metric] / 100 for item in items], abs=1e-6)
    assert found[0] > found[1] > found[2] - 1e-9 and type(found[0]) is float
    assert reward(completions=COMPLETIONS[:1], references=REFERENCES[:1]) == pytest.approx(
        found[:1], abs=1e-5
    )
    assert reward.__name__ == metric and reward(completions=[], references=[]) == []


def test_chat_messages_arrays_and_mixes():
    arguments = {"completions": COMPLETIONS, "references": REFERENCES}
    cider, meaning = (
        np.array(nwsil.TextReward(CORPUS, x)(**arguments)) for x in ("cider", "Wasserstein")
    )
    mix = nwsil.TextReward(CORPUS, {"CIDEr": 0.5, "Wasserstein": 3}, column="gold")
    chats = [
        [{"role": "tool", "content": "42"}, {"role": "assistant", "content": x}]
        for x in COMPLETIONS
    ]
    padded = np.array([[*group, *[""] * (9 - len(group))] for group in REFERENCES])
    assert mix(np.array(["p"] * 5), chats, gold=padded) == pytest.approx(0.5 * cider + 3 * meaning)
    assert np.isfinite(mix(completions=["word " * 5000], gold=["one reference"])).all()


@pytest.mark.parametrize("inner", ["Wasserstein", "Wasserstein-F"])
def test_the_nested_reward_is_exact_transport_within_each_prompts_group(inner):
    references = ["a dog sleeps", "the boat sinks", "puppies nap indoors"]
    completions = [
        "a dog sleeps",
        "x",
        "a puppy sleeps",
        "a ship sinks",
        "a dog sleeps",
        "a dog rests",
    ]
    prompts, plain = list("ABAABB"), nwsil.TextReward(CORPUS, inner)
    found = np.array(
        nwsil.TextReward(CORPUS, f"Nested-{inner}")(
            prompts, completions, references=[references] * 6
        )
    )
    for rows in ([0, 2, 3], [1, 4, 5]):
        pairs = np.array(
            [plain(completions=[completions[n]] * 3, references=references) for n in rows]
        )
        plan = ot.emd([], [], 1 - pairs)
        np.testing.assert_allclose(found[rows], 3 * (plan * pairs).sum(1), atol=0.01)


def test_only_the_answer_after_a_thinking_block_is_scored():
    answer = CORPUS[0][0]
    earns = {
        f"<think>\nLet me see.\n</think>\n\n{answer}": 1,
        f"<think>\n\n</think>\n\n{answer}": 1,
        f"Let me see.</think>{answer}": 1,
        f"<reasoning>Hm.</reasoning><answer>{answer}</answer>": 1,
        f"<think>{answer}": 0,
        f"{answer}<think>": 0,
        f"<think>{answer}</think>": 0,
    }
    reward = nwsil.TextReward(CORPUS)
    references = [f"<think>So.</think>{answer}"] * len(earns)
    for completions in (list(earns), [[{"role": "assistant", "content": x}] for x in earns]):
        found = reward(completions=completions, references=references)
        assert found == pytest.approx(list(earns.values()), abs=1e-3)
    found = reward(["Q\n<think>\n"] * 2, [answer, f"</think>{answer}"], references=[answer] * 2)
    assert found == pytest.approx([0, 1], abs=1e-3)


def test_a_missing_reference_gives_none_and_a_number_is_a_reference():
    reward = nwsil.TextReward([*CORPUS, None, [], 42])
    references = [None, [], "", float("nan"), [None], 42, np.int64(42), [42.0], 0, 1e-5]
    found = reward(completions=["42"] * 9 + ["0.00001"], references=references)
    assert found[:5] == [None] * 5
    assert found[5:] == pytest.approx([1, 1, 1, 0, 1], abs=0.02)


@pytest.mark.parametrize("prompts, generations", [(1, 3), (3, 1), (2, 2), (1, 1), (2, 4)])
@pytest.mark.parametrize("in_corpus", [True, False])
def test_references_that_grain_has_transposed_give_the_same_rewards(
    prompts, generations, in_corpus
):
    groups = [group[:3] for group in CORPUS if len(group) >= 3]
    reward = nwsil.TextReward(groups if in_corpus else groups[prompts:])
    rows = [group for group in groups[:prompts] for _ in range(generations)]
    names = np.repeat([f"p{n}" for n in range(prompts)], generations)
    completions = [group[0] for group in groups[: len(rows)]]
    expected = reward(names, completions, references=rows)
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    if (prompts, in_corpus) == (3, False):  # Three arrays of three, and nothing to go by.
        with pytest.raises(nwsil.InputError, match="3 arrays of 3"):
            reward(names, completions, references=columns)
        return
    assert reward(names, completions, references=columns) == expected
    assert reward(names, completions, references=list(map(np.array, rows))) == expected


def test_nothing_is_cut_from_a_long_completion():
    reward = nwsil.TextReward(CORPUS)
    filler = "Some other words stand here. " * 2500
    completions = [filler + CORPUS[0][0], filler]
    with_answer, without = reward(completions=completions, references=[CORPUS[0][0]] * 2)
    assert with_answer > 2 * without


def test_a_file_of_vectors_is_read_once(tmp_path):
    (path := tmp_path / "v.vec").write_text("3 2\nelk 1 0\nDeer 0.6 0.8\nowl 0 1\n")
    reward = nwsil.TextReward([["elk"], ["owl"]], "Wasserstein", vectors=path)
    path.unlink()
    assert reward(completions=["deer", "yak"], references=["elk"] * 2) == pytest.approx([0.6, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nwsil.TextReward([["a"], ["a"]]), "many prompts"),
        (lambda: nwsil.TextReward(CORPUS, "BLEU"), "is not one reward"),
        (lambda: nwsil.TextReward(CORPUS, {"CIDEr": "1"}), "a finite number"),
        (lambda: nwsil.TextReward(CORPUS)(completions=["a"], answer=["a"]), "it got answer"),
        (lambda: nwsil.TextReward(CORPUS)(completions=["a"] * 2, references=["a"]), "Repeat a"),
        (lambda: nwsil.TextReward(CORPUS, "Distinct"), "all outputs together"),
        (
            lambda: nwsil.TextReward(CORPUS, "Wasserstein")([0], ["a " * 10_001], references=["a"]),
            "10,001 words",
        ),
        (lambda: nwsil.TextReward(CORPUS)(completions=[[4, 2]], references=["a"]), "Give strings"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(nwsil.InputError, match=message):
        call()


def test_it_loads_nothing_that_could_compile():
    code = (
        "import sys, nwsil\n"
        "reward = nwsil.TextReward([['a b'], ['c']], {'Nested-Wasserstein': 1, 'CIDEr': 1})\n"
        "nwsil.TextReward([['a b'], ['c']])(completions=['a'], references=['a'])\n"
        "reward(completions=['a', 'b'], references=[['a', 'c']] * 2)\n"
        "assert not {'jax', 'torch', 'trl'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_real_grpo_trainer_takes_it(monkeypatch, capsys):
    monkeypatch.delenv("NWSIL_OFFLINE")  # Its judge is a model too.
    monkeypatch.setattr("sys.argv", ["grpo.py", "--steps=2", "--scored=2"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "grpo.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "After: Wasserstein-F " in printed and "rewards/Wasserstein-F/mean" in printed
