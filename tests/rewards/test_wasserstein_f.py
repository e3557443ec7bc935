"""Wasserstein-F in its three forms, against its definition written out with a linear programme."""

import itertools
import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import nwsil
from nwsil.algorithms.sentence_cuts import SentenceCutter
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged
from nwsil.data.reward_words import RewardWords, Side
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.sentence_splitting import LONGEST, NEGATIONS, split_sentences
from nwsil.evaluation.idf import word_idf
from nwsil.rewards.wasserstein import Meanings
from nwsil.rewards.wasserstein_f import WordRoles, pairwise_f_rewards
from nwsil.training.compilation import Mode

WORDS = str.split(
    "a the dog puppy cat sofa couch red runs sleeps on not never man horse rides 12 21 rain sky"
)
TABLE = nwsil.idf_table([[" ".join(WORDS[: n + 1])] for n in range(len(WORDS))])


def sentence(rng, least=3, most=12):
    return rng.choices(WORDS, k=rng.randint(least, most))


def text(rng, sentences):
    return "\n".join(" ".join(sentence(rng)) for _ in range(sentences))


def scores(outputs, references, table=TABLE):
    found = nwsil.score(outputs, references, metrics="Wasserstein-F", idf=table)
    return np.array([item["Wasserstein-F"] for item in found.items]) / 100


def masses(words, table=TABLE):
    return np.sqrt(0.04 + table.weights(words) / math.log(table.items))


def best_partial_plan(gain, a, b):
    n, m = gain.shape
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    return linprog(-gain.ravel(), sums, np.concatenate([a, b])).x.reshape(n, m)


def earned_by_definition(x, y):
    n, m, a, b = len(x), len(y), masses(x), masses(y)
    alike = np.maximum(nwsil.word_vectors(x) @ nwsil.word_vectors(y).T, 0)

    def beside(i, j):
        if (i, j) in ((-1, -1), (n, m)):
            return 1
        return alike[i, j] if 0 <= i < n and 0 <= j < m else 0

    def negated(words, place):
        return bool(NEGATIONS.intersection(words[max(place - 8, 0) : place + 1]))

    gain = np.zeros((n, m))
    for i, j in np.ndindex(n, m):
        around = {True: 0, False: 0}
        for k, h in itertools.product(set(range(n)) - {i}, set(range(m)) - {j}):
            weight = math.sqrt(a[k] / a.max() * b[h] / b.max()) * 0.8 ** (abs(k - i) + abs(h - j))
            around[(k < i) == (h < j)] += weight * alike[k, h]
        crossed = max(around[False] - around[True], 0) / (around[False] + 0.2)
        gain[i, j] = alike[i, j] * (0.25 + 0.375 * (beside(i - 1, j - 1) + beside(i + 1, j + 1)))
        if x.count(x[i]) > y.count(y[j]):
            gain[i, j] *= (x[i] == y[j]) * math.sqrt(y.count(y[j]) / x.count(x[i]))
        gain[i, j] *= (1 - 0.6 * crossed) * (1 if negated(x, i) == negated(y, j) else 0.5)
    return best_partial_plan(gain, a, b) * gain


def by_definition(output, reference):
    xs, ys = ([line.split() for line in one.splitlines()] for one in (output, reference))
    inner = [[earned_by_definition(x, y) for y in ys] for x in xs]
    a = [np.max([pair.sum(1) for pair in row], 0).sum() for row in inner]
    b = [np.max([pair.sum(0) for pair in column], 0).sum() for column in zip(*inner, strict=True)]
    pairs = np.array([[pair.sum() for pair in row] for row in inner])
    gain = 1 - (1 - pairs / np.maximum(np.minimum.outer(a, b), 1e-9)) ** 6
    earned = (best_partial_plan(gain, a, b) * gain).sum()
    x, y = output.split(), reference.split()
    topics = [masses(words) ** 2 @ nwsil.word_vectors(words) for words in ([*{*x}], [*{*y}])]
    topic = topics[0] @ topics[1] / np.prod(np.linalg.norm(topics, axis=1))
    weight = np.clip(len(ys), 1.5, 4)
    score = (1 + weight) * earned / (masses(x).sum() + weight * masses(y).sum())
    return max(topic, 0.02) ** (1 / min(len(ys), 4)) * score


@pytest.mark.parametrize("sizes", [(1, 1), (2, 1), (1, 3), (2, 4)])
def test_the_scorer_gives_the_definition(sizes):
    rng = random.Random(0)

    def untied(size):
        """Which of two equal words a plan takes is free, and would move the outer masses."""
        return "\n".join(" ".join(rng.sample(WORDS, rng.randint(3, 12))) for _ in range(size))

    outputs, references = ([untied(size) for _ in range(12)] for size in sizes)
    expected = list(map(by_definition, outputs, references))
    assert np.ptp(expected) > 0.1
    errors = abs(scores(outputs, references) - expected)
    assert errors.mean() < 0.002 and errors.max() < 0.01


def test_the_public_function_gives_the_definition_wherever_its_padding_is():
    rng = random.Random(1)
    for _ in range(10):
        sides, arrays = (sentence(rng), sentence(rng)), []
        for words in sides:
            places = sorted(rng.sample(range(14), len(words)))
            vectors, mass, negates = np.full((14, 256), np.nan), np.ones(14), np.ones(14, bool)
            vectors[places], mass[places] = 3 * nwsil.word_vectors(words), masses(words)
            negates[places] = [word in NEGATIONS for word in words]
            arrays.append((vectors, np.isin(np.arange(14), places), mass, negates))
        vectors, masks, mass, negates = zip(*arrays, strict=True)
        names = "x_mass", "y_mass", "x_negates", "y_negates"
        keywords = dict(zip(names, mass + negates, strict=True))
        found = jax.jit(nwsil.wasserstein_f_reward)(*vectors, *masks, **keywords)
        assert found == pytest.approx(by_definition(*map(" ".join, sides)), abs=0.005)


def test_an_empty_sentence_earns_0_and_gradients_are_finite():
    x, mask = jax.random.normal(jax.random.key(0), (4, 8)), jnp.arange(4) < 3
    reward = jax.jit(jax.value_and_grad(nwsil.wasserstein_f_reward))
    value, gradient = reward(x, x[::-1], mask & False, mask)
    assert value == 0 and not gradient.any()
    value, gradient = reward(x, x[::-1], mask, mask)
    assert 0 < value < 1 and np.isfinite(gradient).all() and gradient[:3].any()


@pytest.mark.parametrize("name", ["packed", "dense"])
def test_the_compiled_form_on_the_hosts_cuts_gives_the_scorers_values(name):
    rng = random.Random(2)
    references = [[text(rng, rng.randint(1, 7)) for _ in range(2)] for _ in range(4)]
    references[1][1] = ""
    outputs = [[text(rng, size) for size in (0, 1, 3, 8)] for _ in range(4)]
    outputs[0][1] = " ".join(sentence(rng, 80, 90))  # Windows.
    outputs[2][2] = references[2][0]
    outputs[3][1] += "." * 60  # Filler.

    def as_bytes(groups):
        ids = Ragged.of([list(one.encode()) for group in groups for one in group])
        return Sequences(*ids.padded(np.arange(len(ids.lengths)).reshape(len(groups), -1), 512))

    side = Side(lambda ids: bytes(ids).decode(), ())
    corpus = [[*filter(None, group), " ".join(WORDS)] for group in references] + [["a"], ["the"]]
    as_ids = [[np.array(list(one.encode()), np.int32) for one in group] for group in corpus]
    words = RewardWords([(x[0], x) for x in as_ids], side, side, "", WordRules.COCO)
    table = word_idf(words.groups)
    xs, ys = as_bytes(outputs), as_bytes(references)
    converted, _ = words.convert(0, [xs, ys], [])
    spellings = [*words.vocabulary.words, "?"]
    roles = WordRoles(masses(spellings, table), np.isin(spellings, list(NEGATIONS)))
    arguments = Meanings.of(words.vectors), roles, *(Sequences(*one) for one in converted)
    compiled = Mode(name, "float32").applied(lambda *x: pairwise_f_rewards(*x, longest=LONGEST))
    found = jax.jit(compiled)(*arguments, SentenceCutter(words)([xs], ys))
    for row, x, y in np.ndindex(found.shape):
        pair = [outputs[row][x]], [references[row][y]]
        expected = scores(*pair, table)[0] if references[row][y] else 0
        assert found[row, x, y] == pytest.approx(expected, abs=0.003)
    assert found[2, 2, 0] > 0.999


@pytest.mark.parametrize("seed", range(4))
def test_a_text_earns_1_against_itself_and_nothing_earns_more_by_being_repeated(seed):
    rng = random.Random(seed)
    references = [text(rng, size) for size in (1, 1, 2, 5, 30)]
    references += [" ".join(sentence(rng, 300, 300)), "\n".join([text(rng, 1)] * 12)]
    assert scores(references, references).min() > 0.995
    parts = [one[: len(one) // 2].rpartition(" ")[0] + "\n" for one in references[:5]]
    once, often = (scores([part * n for part in parts], references[:5]) for n in (1, 6))
    assert (often < once).all()
    assert scores([(one + "\n") * 100 for one in references[:4]], references[:4]).max() < 0.05


def test_sentences_may_change_their_order_or_be_joined():
    first, second = "the red dog sleeps on the couch", "a man rides a horse in the rain"
    outputs = [f"{second}. {first}.", f"{first} {second}", first]
    swapped, joined, half = scores(outputs, [f"{first}. {second}."] * 3)
    assert swapped > 0.999 and joined > 0.9 and 0.1 < half < 0.6


@pytest.mark.parametrize(
    "reference, spoilt",
    [
        ("Alice paid Bob", "Bob paid Alice"),
        ("the dog sleeps on the couch", "the dog never sleeps on the couch"),
        ("the dog doesn't sleep here", "the dog does sleep here"),
        ("a man is riding a horse", "a horse is riding a man"),
        ("a man is riding a horse", "man riding horse"),
        ("a pizza on a plate", "a pizza on a pizza"),
        ("it was built in 1989", "it was built in 1998"),
        ("the answer is 42", "the answer is -42"),
    ],
)
def test_a_spoilt_sentence_earns_clearly_less(reference, spoilt):
    assert scores([spoilt], [reference])[0] < 0.75


def test_windows_of_unpunctuated_text_fall_into_step_after_an_insertion():
    rng = random.Random(3)
    words = [f"w{rng.randrange(5000)}" for _ in range(2000)]
    cut = split_sentences(" ".join(words), WordRules.COCO)
    assert list(itertools.chain(*cut)) == words and max(map(len, cut)) <= LONGEST
    assert scores([" ".join(["new"] * 11 + words)], [" ".join(words)])[0] > 0.97


def test_the_last_of_ten_thousand_words_count():
    rng = random.Random(4)
    lines = [" ".join(f"w{rng.randrange(3000)}" for _ in range(20)) for _ in range(500)]
    ending = [" ".join(f"v{rng.randrange(3000)}" for _ in range(20)) for _ in range(50)]
    whole, changed = scores(
        ["\n".join(lines[::-1]), "\n".join(lines[:450] + ending)], ["\n".join(lines)] * 2
    )
    assert whole > 0.999 and 0.8 < changed < 0.92


@pytest.mark.parametrize(
    "filler", [", " + "Corlow-" * 12, " " + "Corlow" * 12, "." * 40, "\n" * 40]
)
def test_filling_the_room_without_words_is_not_free(filler):
    answer, reference = "It is an inn in Corlow", "Copper Corner is an inn in Corlow."
    reward = nwsil.TextReward([[reference], ["a hotel"], ["the town"]])
    completions = [answer, f'"{answer}."\n', answer + filler, answer + 2 * filler]
    plain, marked, filled, more = reward(completions=completions, references=[reference] * 4)
    assert plain == marked and more < filled < 0.9 * plain
    # A reference that has it too, as code has its indents, is matched in full.
    assert reward(completions=[answer + filler], references=[answer + filler]) == pytest.approx(
        [1], abs=1e-3
    )
