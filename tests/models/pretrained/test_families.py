"""Tiny random models of each family, and adapters for them, made by transformers and PEFT."""

import json
import shutil
from functools import partial

import jax
import numpy as np
import peft
import pytest
import torch
import transformers
from numpy.random import default_rng

import nwsil
from nwsil.__main__ import main
from nwsil.arrays import Sequences
from nwsil.errors import InputError
from nwsil.models.source import Source
from nwsil.packing import use_layout
from nwsil.sampling.beam import beam_search
from tests.pretrained import ours, peer

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 7}
GEMMA = {"query_pre_attn_scalar": 5, "sliding_window_pattern": 2, "rope_theta": 300.0}
GEMMA |= {"rope_local_base_freq": 20.0, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}
FAMILIES = {
    "mistral": SIZES,
    "gemma3_text": SIZES | GEMMA,
    "qwen3": SIZES | {"use_sliding_window": True, "max_window_layers": 1},
    "gpt2": {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_inner": 24, "n_positions": 256},
}
TOKENS = {"vocab_size": 320, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
PROMPT = "{source}\n"


def made(kind, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **FAMILIES[kind], **TOKENS)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        weight.data.normal_(("norm" in name or "ln_" in name) and kind != "gemma3_text", 0.4)
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(ours.MODELS / "qwen2" / name, folder)
    return model


def assert_same_logits(model, name, layout="packed"):
    tuning, network = ours.load(name, prompt="" if model.config.is_encoder_decoder else PROMPT)
    with use_layout(layout):
        inputs = ours.prompts(tuning, ours.PROMPTS)
        tokens, logits = ours.compiled(ours.greedy_and_logits, network, inputs)
    for row, text in enumerate(ours.PROMPTS):
        expected = peer.greedy(model, tuning.origin.source.encode(text))
        np.testing.assert_array_equal(tokens[row], expected[0])
        np.testing.assert_allclose(logits[row], expected[1], atol=1e-3, rtol=0)
    return tuning


@pytest.mark.parametrize("kind", FAMILIES)
def test_logits_are_those_of_transformers_past_the_window(kind, tmp_path):
    model = made(kind, tmp_path)
    assert_same_logits(model, tmp_path, "dense" if kind == "mistral" else "packed")


@pytest.mark.parametrize(("kind", "layout"), [("gemma3_text", "packed"), ("gpt2", "dense")])
def test_a_sentence_joined_to_its_prompt_learns_as_two_copies_that_share_it(kind, layout, tmp_path):
    made(kind, tmp_path)
    _, network = ours.load(tmp_path, prompt=PROMPT)
    # The image's token also stands in the sentences, where it is an ordinary one.
    network, rng = network._replace(model=network.model.clone(image_token=7)), default_rng(0)
    tokens, features = rng.integers(6, 10, (2, 4, 11)), rng.normal(size=(4, 11, 16)).astype("f4")
    tokens[0, :, 0] = 7
    inputs = Source(np.arange(11) < np.c_[[11, 1, 5, 3]], tokens[0], features)
    sentences = Sequences(tokens[1, :, None], np.arange(11) < np.c_[[11, 4, 1, 0]][:, None])

    def learnt(copies):
        def loss(parameters):
            one = network._replace(parameters=parameters)
            repeated = jax.tree.map(lambda x: x.repeat(copies, 1), sentences)
            weights = np.full((4, copies), 1 / copies, "f4")
            return one.weighted_nll(one.encode(inputs), repeated, weights, one.policy())

        with use_layout(layout):
            return jax.jit(jax.value_and_grad(loss))(network.parameters)

    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-3), learnt(1), learnt(2))


def test_gemma_as_transformers_4_saved_it_is_the_same_model(tmp_path):
    made("gemma3_text", tmp_path)
    new = ours.load(tmp_path)[0].model
    config = FAMILIES["gemma3_text"] | TOKENS | {"model_type": "gemma3_text"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert ours.load(tmp_path)[0].model == new and len(set(new.windows)) == 2


def with_adapter(base, folder, **fields):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **fields)
    model = peft.get_peft_model(peer.load(base), config).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("gpt2", {"target_modules": ["c_attn", "mlp.c_proj"], "fan_in_fan_out": True}),
        ("gemma3_text", {"target_modules": r".*\.[02]\..*[qv]_proj", "use_rslora": True}),
        ("t5", {"target_modules": ["q", "wo"]}),
    ],
)
def test_an_adapter_decodes_here_as_in_peft_and_back(kind, fields, tmp_path):
    base = ours.MODELS / kind if kind == "t5" else tmp_path / "base"
    if kind != "t5":
        made(kind, base)
    assert_same_logits(with_adapter(base, tmp_path / "theirs", **fields), tmp_path / "theirs")

    run, out = tmp_path / "run", tmp_path / "ours"
    settings = {"model.pretrained": tmp_path / "theirs", "phases": "mle", "mle.select_by": "last"}
    assert ours.train(run, settings | {"data.max_source_length": 90}) == 0
    shutil.rmtree(tmp_path / "theirs")  # The run has its own copy by now.
    assert main(["export", str(run), "--adapter", f"--out={out}"]) == 0
    assert main(["export", str(run), f"--out={tmp_path}/merged"]) == 0
    auto = peft.AutoPeftModelForSeq2SeqLM if kind == "t5" else peft.AutoPeftModelForCausalLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    decode = {"generation_config": transformers.GenerationConfig.from_pretrained(out)}
    for model in (auto.from_pretrained(out).get_base_model(), peer.load(tmp_path / "merged")):
        for source, text in zip(ours.SOURCES, nwsil.load(run).generate(ours.SOURCES), strict=True):
            messages = [{"role": "user", "content": source}]
            ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
            theirs = tokenizer.decode(peer.written(model, ids, **decode), skip_special_tokens=True)
            assert text and text.strip() == theirs.strip()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"use_dora": True}, "sets use_dora to True"),
        ({"rank_pattern": {"q_proj": 2}}, "sets rank_pattern"),
        ({"modules_to_save": ["norm"]}, "which is no LoRA of a block"),
    ],
)
def test_an_adapter_that_is_not_plain_lora_is_refused(fields, message, tmp_path):
    with_adapter(ours.MODELS / "qwen2", tmp_path, target_modules=["q_proj"], **fields)
    with pytest.raises(InputError, match=message):
        ours.load(tmp_path)


def test_another_rank_than_the_adapters_is_refused(tmp_path):
    with_adapter(ours.MODELS / "qwen2", tmp_path, target_modules=["q_proj"])
    with pytest.raises(InputError, match=r"lora_rank is 8, but the adapter .* has 3"):
        ours.load(tmp_path, lora_rank=8)


@pytest.mark.parametrize("kind", ["t5", "gemma3_text"])
def test_beams_that_share_a_cache_in_segments_find_what_copies_of_one_do(
    kind, tmp_path, monkeypatch
):
    if kind != "t5":
        made(kind, tmp_path)
    tuning, network = ours.load(ours.MODELS / kind if kind == "t5" else tmp_path)

    def search(beams, network, inputs):
        encoded, policy = network.encode(inputs), network.policy()
        decoder = network.decoder(encoded, 11, beams=beams)
        found = beam_search(*decoder, policy, max_length=11, beam_size=3, **network.bounds)
        return found, network.token_log_probs(encoded, found.sequences, policy).sum(-1)

    inputs = ours.prompts(tuning, ours.PROMPTS)
    expected, _ = ours.compiled(partial(search, 1), network, inputs)
    monkeypatch.setattr("nwsil.models.pretrained.attention._FIRST_SEGMENT", 3)
    found, forced = ours.compiled(partial(search, 3), network, inputs)
    assert found.mask.sum(-1).max() == 11
    np.testing.assert_array_equal(found.tokens, expected.tokens)
    np.testing.assert_allclose(found.log_prob, forced, atol=1e-4)
