"""Our pretrained models beside transformers' own. These tests download 1.4 GB."""

import importlib.resources
import json

import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.data.io.files import read_lines
from nwsil.data.records.chats import plain_messages
from tests.pretrained import chats, ours
from tests.pretrained.ours import SOURCES, train

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA = ["<|begin_of_text|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]
# TRL ships these models' templates. Those for training have generation tags.
TEMPLATES = ["", "qwen2_5", "qwen3", "llama3", "llama3_1", "llama3_2"]
TEMPLATES += ["qwen2_5_training", "qwen3_training", "llama3_training"]


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.delenv("NWSIL_OFFLINE")
    from tests.pretrained import peer

    return peer


@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "google/flan-t5-small",
        "HuggingFaceTB/SmolLM2-135M",
        "openai-community/gpt2",
    ],
)
def test_real_models_give_the_logits_of_transformers(peer, name):
    tuning, network = ours.load(name)
    texts, model = [*ours.PROMPTS, "Count: " + "one two three " * 60], peer.load(name)
    tokenizer = peer.transformers.AutoTokenizer.from_pretrained(name)
    tokens, logits = ours.compiled(ours.greedy_and_logits, network, ours.prompts(tuning, texts))
    for row, text in enumerate(texts):
        # A decoder's prompt has the ids that it has before an answer.
        has_encoder = tuning.model.has_encoder
        ids = tokenizer(text).input_ids if has_encoder else tokenizer(f"{text}\nA").input_ids[:-1]
        assert tuning.origin.source.encode(text) == ids
        expected = peer.greedy(model, ids)
        np.testing.assert_array_equal(tokens[row], expected[0])
        np.testing.assert_allclose(logits[row], expected[1], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("google/flan-t5-small", {"model.lora_rank": 4, "model.prompt": "Describe: {source}"}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {"model.lora_rank": 4, "model.prompt": "chat"}),
        (ours.MODELS / "t5", {"decode.method": "beam"}),
        (ours.MODELS / "t5", {"decode.repetition_penalty": 1.5, "decode.max_new_tokens": 12}),
        (ours.MODELS / "qwen2", {"decode.repetition_penalty": 1.3, "decode.method": "beam"}),
        (ours.MODELS / "mt5", {}),
        (ours.MODELS / "llama", {"model.lora_rank": 2, "model.base_dtype": "bfloat16"}),
        (ours.MODELS / "qwen3", {"decode.method": "beam", "model.prompt": "In: {source} Out:"}),
    ],
)
def test_an_exported_model_decodes_in_transformers_as_it_does_here(peer, name, fields, tmp_path):
    fields = {"model.pretrained": name, "phases": "mle", "mle.learning_rate": 2e-3} | fields
    fields |= {"mle.select_by": "last", "mle.validate_every": 10, "data.max_eval_sentences": 2}
    assert train(tmp_path / "run", fields | {"data.max_source_length": 90}) == 0
    assert main(["export", str(tmp_path / "run"), f"--out={tmp_path}/out", "--dtype=float32"]) == 0
    model = peer.load(tmp_path / "out")
    tokenizer = peer.transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    for source, text in zip(SOURCES, nwsil.load(tmp_path / "run").generate(SOURCES), strict=True):
        messages = [{"role": "user", "content": source}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        # transformers' cache has the encoder's depth, and this mT5 has a deeper decoder.
        written = peer.written(model, ids, use_cache=name != ours.MODELS / "mt5")
        theirs = tokenizer.decode(written, skip_special_tokens=True)
        assert text and text.strip() == theirs.strip()


def with_template_of(name, peer, folder):
    """SmolLM2's tokenizer, with that model's template and special tokens."""
    tokenizer = peer.transformers.AutoTokenizer.from_pretrained(SMOL)
    config = peer.transformers.AutoConfig.from_pretrained(SMOL)
    if name:
        path = importlib.resources.files("trl") / "chat_templates" / f"{name}.jinja"
        tokenizer.chat_template = path.read_text("utf-8")
    if name.startswith("llama"):
        tokenizer.add_tokens(LLAMA, special_tokens=True)
        tokenizer.bos_token, tokenizer.eos_token = LLAMA[:2]
    if name.startswith("qwen3"):
        tokenizer.add_tokens(["<think>", "</think>"])
    config.vocab_size, config.eos_token_id = len(tokenizer), tokenizer.eos_token_id
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return peer.transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("name", TEMPLATES)
def test_chats_have_the_ids_that_transformers_gives_them(peer, name, real_data, tmp_path):
    tokenizer = with_template_of(name, peer, tmp_path / "model")
    real = json.loads(f"[{','.join(read_lines(real_data / chats.REAL['chats'][0]))}]")
    given = [*chats.CHATS, *(record["messages"] for record in real)]
    task = chats.task_on([{"messages": x} for x in given], tmp_path / "model", tmp_path)
    expected = {json.dumps(x): x for x in chats.exchanges(given)}.values()
    theirs = [tokenizer.apply_chat_template(x)["input_ids"] for x in expected]
    # What follows the last end of a turn, a line break, is never written.
    theirs = [ids[: len(ids) - ids[::-1].index(tokenizer.eos_token_id)] for ids in theirs]
    assert sorted(chats.whole_ids(task)) == sorted(theirs)

    exported = task._data.source.frame.prompt.template
    for (source, _), fed in zip(
        task._data.corpus.examples("train"), task.fed("train"), strict=True
    ):
        how = {"chat_template": exported, "add_generation_prompt": True, "tokenize": False}
        assert tokenizer.apply_chat_template(plain_messages(source), **how) == fed.source
        assert task._data.source.encode(source) == list(fed.source_ids)


@pytest.mark.parametrize("end", ["", ":", ": ", ":\n", ":\n\n"])
@pytest.mark.parametrize("answer", ["Loyal and loud.", "    return 1"])
def test_a_plain_prompt_has_the_same_ids_in_training_and_exported(peer, end, answer, tmp_path):
    records, prompt = [{"input": "a dog", "output": answer}], f"{{source}}\nText{end}"
    task = chats.task_on(records, SMOL, tmp_path, **{"model.prompt": prompt})
    tokenizer = peer.transformers.AutoTokenizer.from_pretrained(SMOL)
    space = " " * (not (end[-1:].isspace() or answer[0].isspace()))
    joined = f"a dog\nText{end}{space}{answer}{tokenizer.eos_token}"
    assert chats.whole_ids(task) == [tokenizer(joined).input_ids]
    (fed,), template = task.fed("train"), task._data.source.frame.prompt.template
    how = {"chat_template": template, "add_generation_prompt": True}
    asked = tokenizer.apply_chat_template(chats.messages("a dog"), **how)["input_ids"]
    assert asked == list(fed.source_ids) == task._data.source.encode("a dog")
    assert task._data.target.decode(fed.reference_ids[0]) == answer


@pytest.mark.parametrize("name", chats.REAL)
def test_real_pairs_come_back_from_the_ids_of_smollm2(peer, name, real_data):
    place, fields = chats.REAL[name]
    chats.assert_comes_back(chats.experiment_on(real_data / place, SMOL, **fields).load_task())
