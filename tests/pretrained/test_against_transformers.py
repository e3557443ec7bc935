"""On request: pip install torch transformers, and set NWSIL_SLOW=1. They download 800 MB."""

import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from tests.pretrained import ours
from tests.pretrained.ours import SOURCES, train

pytestmark = pytest.mark.slow


@pytest.fixture
def peer(monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.delenv("NWSIL_OFFLINE")
    from tests.pretrained import peer

    return peer


@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M"]
)
def test_real_models_give_the_logits_of_transformers(peer, name):
    tuning, network = ours.load(name)
    texts, model = [*ours.PROMPTS, "Count: " + "one two three " * 60], peer.load(name)
    tokenizer = peer.transformers.AutoTokenizer.from_pretrained(name)
    tokens, logits = ours.compiled(ours.greedy_and_logits, network, ours.prompts(tuning, texts))
    for row, text in enumerate(texts):
        ids = tokenizer(text + "\n" * (not tuning.model.has_encoder)).input_ids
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
        (ours.MODELS / "mt5", {}),
        (ours.MODELS / "llama", {"model.lora_rank": 2, "model.base_dtype": "bfloat16"}),
        (ours.MODELS / "qwen3", {"decode.method": "beam", "model.prompt": "In: {source} Out:"}),
    ],
)
def test_an_exported_model_decodes_in_transformers_as_it_does_here(peer, name, fields, tmp_path):
    fields = {"model.pretrained": name, "phases": "mle", "mle.learning_rate": 2e-3} | fields
    assert train(tmp_path / "run", fields | {"data.max_source_length": 90}) == 0
    assert main(["export", str(tmp_path / "run"), f"--out={tmp_path}/out"]) == 0
    model = peer.load(tmp_path / "out")
    tokenizer = peer.transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    for source, text in zip(SOURCES, nwsil.load(tmp_path / "run").generate(SOURCES), strict=True):
        messages = [{"role": "user", "content": source}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        theirs = tokenizer.decode(peer.written(model, ids), skip_special_tokens=True)
        assert text and text.strip() == theirs.strip()
