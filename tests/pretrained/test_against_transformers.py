"""On request: pip install torch transformers, and set NWSIL_SLOW=1. They download 800 MB."""

import numpy as np
import pytest

from tests.pretrained import ours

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
        ids = tokenizer(text.strip() + "\n" * (not tuning.model.has_encoder)).input_ids
        assert tuning.origin.source.encode(text) == ids
        expected = peer.greedy(model, ids)
        np.testing.assert_array_equal(tokens[row], expected[0])
        print(name, np.abs(logits[row] - expected[1]).max())
        np.testing.assert_allclose(logits[row], expected[1], atol=1e-3, rtol=0)
