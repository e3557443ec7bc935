"""The ids that a pretrained model is fed, and which of them bear a loss."""

import json
import logging

import numpy as np
import pytest
import tokenizers

import nwsil
from nwsil.__main__ import main
from nwsil.errors import InputError
from nwsil.training.phase import make_phase
from nwsil.training.pretrained import PretrainedSettings, find_origin
from tests.data.awkward import awkward_texts
from tests.pretrained import ours
from tests.pretrained.chats import (
    CHATS,
    REAL,
    assert_comes_back,
    exchanges,
    experiment_on,
    messages,
    task_on,
    whole_ids,
    with_template,
    write_splits,
)
from tests.training import tiny

LIBRARY = tokenizers.Tokenizer.from_file(str(ours.MODELS / "llama" / "tokenizer.json"))
RECORDS = [{"messages": chat} for chat in CHATS]
TURN = "<|user|>{{ m.role }}: %s<|end|>\n"
EMPTY = "<think>\n\n</think>\n\n"
ANSWERS = {
    "plain": "{{ m.content }}",
    "generation tags": "{% generation %}{{ m.content }}{% endgeneration %}",
    # As Qwen3's does, it drops the thinking of earlier answers.
    "thinking": f"{{{{ {EMPTY!r} if loop.last and m.role == 'assistant' }}}}{{{{ m.content }}}}",
}


def template(answer):
    asks = "{% if add_generation_prompt %}<|user|>assistant: {% endif %}"
    return f"<s>{{% for m in messages %}}{TURN % ANSWERS[answer]}{{% endfor %}}{asks}"


def ids_of(text):
    return LIBRARY.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("answer", ANSWERS)
def test_each_answer_has_the_ids_of_the_whole_exchange(answer, tmp_path):
    task = task_on(RECORDS, with_template("llama", template(answer), tmp_path / "m"), tmp_path)
    for chat, found in zip(exchanges(), whole_ids(task), strict=True):
        turns = [f"<|user|>{x['role']}: {x['content']}<|end|>" for x in chat]
        if answer == "thinking":
            turns[-1] = turns[-1].replace(": ", f": {EMPTY}", 1)
        assert found == ids_of("<s>" + "\n".join(turns))
    written = [task._data.target.decode(fed.reference_ids[0]) for fed in task.fed("train")]
    assert written == [chat[-1]["content"] for chat in exchanges()]


def test_a_model_without_a_template_gets_the_documented_one(tmp_path):
    task = task_on(RECORDS[1:2], with_template("llama", "", tmp_path / "m"), tmp_path)
    assert whole_ids(task)[1] == ids_of(
        "<s>System:\nBe brief.\n\nUser:\nTwo more?\n\nAssistant:\n1. Owl\n2. Tit</s>\n"
        "User:\nIn code:\n\nAssistant:\ndef f():\n    return 2</s>"
    )


@pytest.mark.parametrize(
    ("prompt", "answer", "joined"),
    [
        ("Say {source}\\nText:", "is a hotel", "<s>Say it\nText: is a hotel</s>"),
        ("Say {source}: ", "is a hotel", "<s>Say it: is a hotel</s>"),
        ("Say {source}:\\n", "is a hotel", "<s>Say it:\nis a hotel</s>"),
        ("Say {source}:", "\nis a hotel", "<s>Say it:\nis a hotel</s>"),
        ("<s><|user|>{source}<|bot|>\\n", "is", "<s><|user|>it<|bot|>\nis</s>"),
    ],
)
def test_a_plain_prompt_and_its_answer_have_the_ids_of_the_joined_text(
    prompt, answer, joined, tmp_path
):
    records, fields = [{"input": "it", "output": answer}], {"model.prompt": prompt}
    task = task_on(records, ours.MODELS / "llama", tmp_path, **fields)
    assert whole_ids(task) == [ids_of(joined)]
    (fed,) = task.fed("train")
    assert task._data.target.decode(fed.reference_ids[0]) == answer
    assert task._data.source.encode("it") == list(fed.source_ids)  # As it is when decoded.
    if joined.endswith(" is a hotel</s>"):  # That token straddles the two.
        assert LIBRARY.id_to_token(fed.reference_ids[0][0]) == "\u0120i"


@pytest.mark.parametrize("model", ["", ours.MODELS / "llama"], ids=["learnt", "pretrained"])
@pytest.mark.parametrize("seed", range(3))
def test_any_pair_comes_back_from_its_ids(model, seed, tmp_path):
    texts = awkward_texts(seed, 200)
    records = [{"input": x, "output": y} for x, y in zip(texts[::2], texts[1::2], strict=True)]
    task = task_on(records, model, tmp_path)
    assert [(x, *y) for x, y in task._data.corpus.examples("train")] == [
        tuple(x.values()) for x in records
    ]
    assert_comes_back(task)
    ends = task._data.target.vocabulary.special.eos
    assert not any(set(fed.reference_ids[0][:-1]) & set(ends) for fed in task.fed("train"))


def test_a_marker_is_its_token_and_the_end_of_a_turn_stays_text(tmp_path, caplog):
    caplog.set_level(logging.INFO, "nwsil")
    model = with_template("t5", "", tmp_path / "m")
    library = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    library.add_special_tokens(["<extra_id_0>"])
    library.save(str(model / "tokenizer.json"))
    records = [{"input": "a <extra_id_0> hotel </s>", "output": "<extra_id_0> small"}]
    task = task_on(records, model, tmp_path)
    (fed,), marker = task.fed("train"), library.token_to_id("<extra_id_0>")
    assert marker in fed.source_ids and list(fed.source_ids).count(1) == 1
    assert list(fed.reference_ids[0]) == library.encode(records[0]["output"]).ids
    assert marker not in task._data.target.vocabulary.special.reserved
    assert "'<extra_id_0>'. Each is read as that one token" in caplog.text
    assert "'</s>'. These stay text" in caplog.text


def test_what_a_tokenizer_cannot_spell_is_counted_and_equal_sources_are_refused(tmp_path):
    records = [{"input": f"room {n}", "output": "a\nhotel" if n else "hotel"} for n in range(9)]
    task = task_on([*records, {"input": "a \u732b", "output": "a"}], ours.MODELS / "t5", tmp_path)
    assert "cannot spell '\u732b' in 3 of 30 sources, nor '\\n' in 24 of 30 refer" in task.notice
    records = [{"input": chr(0x732B + n), "output": "a"} for n in range(9)]
    with pytest.raises(InputError, match="9 of the 27 sources become equal"):
        task_on(records, ours.MODELS / "t5", tmp_path)


@pytest.mark.parametrize(("answer", "sequences"), [("plain", 3), ("thinking", 6)])
def test_a_chat_is_one_sequence_whose_loss_is_that_of_its_answers(answer, sequences, tmp_path):
    model = with_template("llama", template(answer), tmp_path / "m")
    fields = {"phases": "mle", "mle.batch_size": 6, "mle.steps": 1, "buckets": 1}
    experiment = experiment_on(write_splits(tmp_path / "data", RECORDS), model, **fields)
    task = experiment.load_task()
    run, phases = task.sized(*experiment)
    phase, tuning = make_phase("mle", task, run, phases["mle"]), task.pipeline.fine_tuning
    batch = phase.stream.batch(0)
    assert len(np.unique(batch.references.tokens, axis=0)) == sequences

    state, tables = tiny.placed(phase, tuning.initial_parameters(tuning.shapes, 0))
    total, count = phase.advance(state, tables, phase.batches(0, 1))[1]["loss"][0]
    # Each answer alone, after its own prompt.
    fed, network = list(task.fed("train")), ours.load(model)[1]
    expected = ours.mean_loss(network, [(x.source_ids, x.reference_ids[0]) for x in fed])
    assert total / count == pytest.approx(expected, rel=1e-4)


def test_a_run_on_chats_answers_them_in_any_layout_and_exports_its_prompts(tmp_path, capsys):
    model, run = with_template("llama", template("thinking"), tmp_path / "m"), tmp_path / "run"
    fields = {"model.pretrained": model, "data.dir": write_splits(tmp_path / "data", RECORDS)}
    fields |= {"phases": "mle", "mle.select_by": "last", "data.max_source_length": 0}
    assert ours.train(run, fields) == 0
    trained, asked = nwsil.load(run), [chat[:-1] for chat in CHATS]
    answers = trained.generate(asked)
    assert trained.generate(asked[1]) == answers[1:2]
    assert trained.generate(["Name a bird.", {"instruction": "Name a bird."}]) == answers[:1] * 2
    assert trained.generate(messages("In code:")) != answers[1:2]

    capsys.readouterr()
    assert main(["generate", str(run), str(tmp_path / "data/test.jsonl"), "--format=jsonl"]) == 0
    assert [json.loads(x)["text"] for x in capsys.readouterr().out.split("\n")[:-1]] == answers

    assert main(["export", str(run), f"--out={tmp_path}/out"]) == 0
    exported = task_on(RECORDS, tmp_path / "out", tmp_path)
    assert list(exported.fed("train")) == list(task_on(RECORDS, model, tmp_path).fed("train"))


@pytest.mark.parametrize("name", ["t5", "llama"])
@pytest.mark.parametrize("prompt", ["", "chat", "Say {source}:"])
def test_a_runs_template_gives_the_same_prompts_when_it_is_a_models_own(name, prompt, tmp_path):
    first = find_origin(PretrainedSettings(str(ours.MODELS / name), prompt)).source
    exported = with_template(name, first.frame.prompt.template, tmp_path / "m")
    again = find_origin(PretrainedSettings(str(exported))).source
    assert again.encode_all(ours.SOURCES) == first.encode_all(ours.SOURCES)


def test_a_long_chat_loses_its_oldest_turns_and_keeps_its_system_message(tmp_path):
    chat = messages("old " * 30, "gone " * 30, "new?", "yes", system="Be brief.")
    model = with_template("llama", template("plain"), tmp_path / "m")
    task = task_on([{"messages": chat}], model, tmp_path, **{"data.max_source_length": 60})
    kept = "<s><|user|>system: Be brief.<|end|>\n<|user|>user: new?<|end|>\n<|user|>assistant:"
    assert list(task.fed("train"))[1].source.rstrip() == kept
    assert "cut 2 source(s) to 60 tokens (config.data.max_source_length)" in task.notice


@pytest.mark.parametrize("name", REAL)
def test_real_pairs_come_back_from_the_ids_of_a_learnt_tokenizer(name, real_data):
    assert_comes_back(experiment_on(real_data / REAL[name][0], **REAL[name][1]).load_task())
