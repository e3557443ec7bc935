import jax
import numpy as np
import pytest
from scipy.special import expit, log_softmax

from nwsil.data.sentences.oracle_weights import OracleSettings, _shapes, load_oracle, read_oracle
from nwsil.evaluation.metrics.oracle import oracle_nll, oracle_text
from tests.data.samples import refusal


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape) for name, shape in _shapes(6, 3, 4).items()}


def plain_nll(arrays, sentence):
    h = c = np.zeros(4)
    total = 0
    for previous, word in zip([0, *sentence], sentence, strict=False):
        x = arrays["embedding"][previous]
        i, f, o, g = (
            x @ arrays[f"W_{gate}"] + h @ arrays[f"U_{gate}"] + arrays[f"b_{gate}"]
            for gate in ("input", "forget", "output", "cell")
        )
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
        total -= log_softmax(h @ arrays["W_logits"] + arrays["b_logits"])[word]
    return total / len(sentence)


def test_it_is_a_plain_lstm_that_writes_every_word(arrays, tmp_path):
    np.savez(tmp_path / "mine.npz", **arrays)
    weights, name, _ = load_oracle(OracleSettings(dir=str(tmp_path)))
    text = oracle_text(weights, jax.random.key(0), 300, 5)
    assert (name, text.shape, set(text.ravel())) == ("oracle mine", (300, 5), set(range(6)))
    expected = [plain_nll(arrays, sentence) for sentence in text]
    np.testing.assert_allclose(oracle_nll(weights, text), expected, atol=1e-5)


def test_seqgans_oracle_gives_its_own_samples_the_published_nll(real_data):
    weights, *_ = load_oracle(OracleSettings(dir=str(real_data / "oracle")))
    text = oracle_text(weights, jax.random.key(0), 4000, 20)
    assert oracle_nll(weights, text).mean() == pytest.approx(5.74, abs=0.03)


def test_a_seed_decides_the_oracle():
    first, again, other = (load_oracle(OracleSettings(dir="demo", seed=n))[0] for n in (1, 1, 2))
    np.testing.assert_array_equal(first.gates, again.gates)
    assert (first.gates != other.gates).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"U_cell": None}, "lacks the array(s) U_cell"),
        ({"W_logits": np.zeros((6, 4))}, "W_logits has the shape (6, 4)"),
        ({"embedding": np.zeros(6)}, "embedding has the shape (6,)"),
        ({"b_cell": np.full(4, np.nan)}, "b_cell must hold finite numbers"),
        ({"b_cell": np.array([{}] * 4)}, "never loaded"),
    ],
)
def test_bad_weights_are_named(arrays, tmp_path, changes, message):
    np.savez(tmp_path / "o.npz", **{k: v for k, v in (arrays | changes).items() if v is not None})
    assert message in refusal(read_oracle, tmp_path / "o.npz")
