"""Other tokenizers' special tokens: PAD equal to EOS, several EOS ids, and no BOS or UNK."""

import itertools

import jax
import numpy as np
import pytest

from nwsil import beam_search, ngram_table, sample
from nwsil.algorithms.base import Batch, Given
from nwsil.algorithms.method import Context, TrainingText
from nwsil.algorithms.registry import WITH_REFERENCES
from nwsil.algorithms.settings import TransportSettings
from nwsil.arrays import Sequences, take_rows
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.models.generator import Network, initial_parameters
from nwsil.models.recurrent import TagLstm
from nwsil.schema import build
from nwsil.special_tokens import SpecialTokens
from nwsil.training.stages import gradients_of_pass
from tests.sampling.tiny_model import VOCABULARY, TableModel, as_tuples
from tests.special import BOS, EOS, FIRST_WORD, UNK
from tests.training import tiny

LENGTH, WORDS, INPUTS = 6, 8, 4
LAYOUTS = {
    "gpt-2": SpecialTokens(pad=6, bos=None, eos=(6,), unk=None),
    "t5": SpecialTokens(pad=0, bos=None, eos=(1,), unk=2),
    "chat": SpecialTokens(pad=5, bos=4, eos=(6, 0), unk=None),
}


@pytest.mark.parametrize("special", LAYOUTS.values(), ids=LAYOUTS)
def test_the_decoders_and_the_likelihood_agree_with_a_list_of_all_sentences(special):
    table = np.random.default_rng(0).normal(size=(VOCABULARY**3, VOCABULARY)).astype(np.float32)
    network = Network(TableModel(vocabulary_size=VOCABULARY), {"table": table}, special)
    allowed = [x for x in range(VOCABULARY) if x in special.eos or x not in special.ids]
    every = {}
    for tokens in itertools.product(allowed, repeat=2):
        sentence, row, log_prob = tokens[: 1 + (tokens[0] not in special.eos)], special.start, 0
        for token in sentence:
            log_prob += table[row, token] - np.log(np.exp(table[row, allowed]).sum())
            row = row * VOCABULARY + token
        every[sentence] = log_prob

    @jax.jit
    def decode(state):
        decoder, bounds = (network.step, state, network.policy()), network.bounds
        drawn = sample(jax.random.key(0), *decoder, max_length=2, **bounds)
        forced = network.token_log_probs(
            state, take_rows(drawn.sequences, np.s_[:, None]), decoder[2]
        )
        beams = beam_search(*decoder, max_length=2, beam_size=len(every), **bounds)
        soft = take_rows(
            network._replace(model=Mixing(vocabulary_size=VOCABULARY)).soft_decode(
                state,
                decoder[2],
                jax.random.split(jax.random.key(0), (len(state), 1)),
                max_length=2,
                beta=1e-3,
            ),
            np.s_[:, 0],
        )
        return drawn, forced.sum((1, 2)), take_rows(beams, 0), soft

    drawn, forced, beams, soft = jax.device_get(decode(np.zeros(200, np.int32)))
    sentences = as_tuples(drawn.tokens, drawn.mask)
    assert {one for one in sentences if len(one) == 1} == {(token,) for token in special.eos}
    np.testing.assert_allclose([drawn.log_prob, forced], [[every[x] for x in sentences]] * 2, 1e-4)
    assert as_tuples(beams.tokens, beams.mask) == sorted(every, key=every.get, reverse=True)
    softly = set(as_tuples(soft.mixtures.argmax(-1) * soft.mask, soft.mask))
    assert {(token,) for token in special.eos} < softly <= every.keys()


class Mixing(TableModel):
    def step(self, state, tokens):
        return super().step(state, tokens.argmax(-1))


class Text(TrainingText):
    def __init__(self, references, vectors):
        self.word_vectors, self.ngram_table = vectors, ngram_table(*references)
        self.counts = np.bincount(references.tokens[references.mask], minlength=len(vectors))

    def word_counts(self):
        return self.counts


def one_update(objective, fields, special, new_ids, writes_eos):
    """The loss and the log of one made-up batch and model, in the ids `new_ids[default id]`."""
    rng, size = np.random.default_rng(3), max(*new_ids, *special.ids) + 1
    ends = rng.integers(2, LENGTH, (INPUTS, 3, 1))
    words = rng.integers(FIRST_WORD, len(new_ids), (INPUTS, 3, LENGTH))
    mask = np.arange(LENGTH) <= ends
    tokens = np.where(mask, new_ids[np.where(np.arange(LENGTH) == ends, EOS, words)], special.pad)
    references, inputs = Sequences(np.int32(tokens), mask), np.float32(rng.normal(size=(INPUTS, 5)))

    def table(shape, fill, token, moved_to):
        """A random row for each word and for the special `token`."""
        rows, moved = (
            rng.normal(size=(len(new_ids), *shape)),
            np.full((size, *shape), fill, np.float32),
        )
        moved[new_ids[FIRST_WORD:]], moved[moved_to] = rows[FIRST_WORD:], rows[token]
        return moved

    model = TagLstm(vocabulary_size=size, embedding_size=4, hidden_size=6, dropout=0.0)
    shapes = jax.eval_shape(lambda: initial_parameters(model, jax.random.key(0), inputs))
    parameters = {
        name: jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), shapes[name])
        for name in ("image", "image_gates", "gates")
    }
    parameters["words"] = {"embedding": table((4,), 0, BOS, special.start)}
    parameters["output_kernel"] = 3 * table((6,), 0, EOS, writes_eos)
    parameters["output_bias"] = table((), -1e4, EOS, writes_eos)
    parameters["output_bias"][writes_eos] = 1
    vectors = table((3,), 0, UNK, special.pad) * ~np.isin(np.arange(size), special.ids)[:, None]
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)

    vocabulary = Vocabulary(tuple(map(str, range(size))), special)
    context = Context(vocabulary, str, Text(references, vectors), LENGTH, TransportSettings())
    method = WITH_REFERENCES[objective]
    algorithm = method.build(build(method.settings, fields | {"objective": objective}), context)
    batch = Batch(np.arange(INPUTS), inputs, references, take_rows(references, np.s_[:, 0]))

    @tiny.on_one_device
    def update(state):
        network, keys = Network(model, parameters, special), jax.random.split(jax.random.key(0), 4)
        given = Given(network, algorithm.tables, state, batch, keys)
        metrics = gradients_of_pass(algorithm, None, given, None)[0].metrics
        return metrics.pop("loss"), metrics

    return update(algorithm.init(parameters, INPUTS))


# Cold, so that what is drawn does not depend on the order of the ids.
RL = {"temperature": 1e-3, "samples": 2, "reward": {"bleu": 1, "wasserstein": 1}}


@pytest.mark.parametrize(
    ("objective", "fields", "eos"),
    [
        ("smoothed", {"loss": "tok-seq-closed-hamming-refs"}, (WORDS,)),
        ("mixer", RL | {"mixer": {"prefix": 1}}, (WORDS,)),
        ("wsil-d", RL | {"imitation": {"store_references": 2, "store_beams": 2}}, (WORDS,)),
        ("scst", RL, (WORDS, WORDS + 1)),
    ],
)
def test_an_objective_is_the_same_in_a_vocabulary_like_gpt_2s(objective, fields, eos):
    usual = one_update(objective, fields, SpecialTokens(), np.arange(FIRST_WORD + WORDS), EOS)
    special = SpecialTokens(pad=WORDS, bos=None, eos=eos, unk=None)
    new_ids = np.array([WORDS] * FIRST_WORD + list(range(WORDS)))
    other = one_update(objective, fields, special, new_ids, eos[-1])
    if objective != "smoothed":  # Some samples have words, and some reach their EOS.
        assert 0 < usual[1]["length"][0] < usual[1]["entropy"][1]
        # So cold, the entropy is only the rounding of logits in the thousands.
        np.testing.assert_allclose(other[1].pop("entropy"), usual[1].pop("entropy"), atol=1e-2)
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, 1e-3, 1e-3), other, usual)
