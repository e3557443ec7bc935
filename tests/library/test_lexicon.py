import io
import re
from functools import cache, partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sentencepiece
import tokenizers
import transformers
from flax import nnx

import nwsil
from benchmarks.paraphrases import wins
from nwsil.data.captions.load import load_caption_data
from nwsil.data.vectors import token_vectors

NAMES = ["openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"]
TEXTS = ["a dog is on it", "the dog is bathing", "a puppy sits", "a boat on the sea of the north"]
LENGTH = 10
tokenizer_of = cache(transformers.AutoTokenizer.from_pretrained)


@cache
def lexicon_of(name):
    return nwsil.lexicon(tokenizer_of(name), TEXTS)


def encoded(tokenizer, lexicon, texts):
    rows = [[*x, lexicon.end] for x in tokenizer(texts, add_special_tokens=False)["input_ids"]]
    tokens = np.array([[*row, *[lexicon.pad] * LENGTH][:LENGTH] for row in rows])
    return tokens, np.arange(LENGTH) < np.array(list(map(len, rows)))[:, None]


@pytest.mark.parametrize(
    ("name", "word", "inside"),
    list(zip(NAMES, ["\u0120the", "\u2581the", "the"], ["ing", "ing", "##ing"], strict=True)),
)
def test_marks_are_no_meaning_and_special_tokens_are_the_tokenizers(name, word, inside):
    tokenizer, lexicon = tokenizer_of(name), lexicon_of(name)
    ids = tokenizer.convert_tokens_to_ids([word, inside])
    expected = nwsil.word_vectors(["the", "ing"]) * [[1], [-1]]
    np.testing.assert_allclose(np.asarray(lexicon.vectors)[ids], expected, atol=1e-6)
    assert lexicon.end == (tokenizer.sep_token_id if "bert" in name else tokenizer.eos_token_id)
    assert lexicon.pad == (lexicon.end if "gpt2" in name else tokenizer.pad_token_id)
    banned = set(np.flatnonzero(~np.asarray(lexicon.policy.allowed)).tolist())
    assert banned == set(tokenizer.all_special_ids) - {lexicon.end}
    assert not np.asarray(lexicon.vectors)[tokenizer.all_special_ids].any()
    dog = tokenizer(" dog", add_special_tokens=False)["input_ids"][-1]
    assert lexicon.masses[dog] == pytest.approx(np.log(2))

    own = nwsil.lexicon(tokenizer.backend_tokenizer, TEXTS)
    assert (own.end, own.pad) == (lexicon.end, lexicon.pad)
    for found, right in zip(jax.tree.leaves(own), jax.tree.leaves(lexicon), strict=True):
        np.testing.assert_array_equal(found, right)


def test_sentencepiece_has_the_vectors_that_the_trainer_gives_its_subwords():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS * 5),
        model_writer=model,
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        minloglevel=2,
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    lexicon = nwsil.lexicon(tokenizer, size=304)
    pieces = tokenizer.id_to_piece(list(range(259, 300)))
    expected = token_vectors(pieces, [x.lstrip("\u2581") for x in pieces], "", are_subwords=True)
    np.testing.assert_allclose(lexicon.vectors[259:300], expected, atol=1e-6)
    assert not lexicon.vectors[:259].any() and (lexicon.masses == 1).all()
    assert np.flatnonzero(~np.asarray(lexicon.policy.allowed)).tolist() == [0, 1, *range(300, 304)]


@pytest.mark.parametrize("kind", ["Metaspace", "ByteLevel"])
def test_a_tokenizer_without_a_decoder_or_an_eos(kind):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = getattr(tokenizers.pre_tokenizers, kind)()
    tokenizer.train_from_iterator(TEXTS, tokenizers.trainers.BpeTrainer(show_progress=False))
    with pytest.raises(nwsil.InputError, match="Give its id as `end`"):
        nwsil.lexicon(tokenizer)
    tokenizer.add_special_tokens(["</s>"])
    vectors = np.asarray(nwsil.lexicon(tokenizer).vectors)
    ids = [*tokenizer.encode(" dog").ids, tokenizer.token_to_id("g")]
    np.testing.assert_allclose(vectors[ids], nwsil.word_vectors(["dog", "g"]) * [[1], [-1]])


def test_word_vectors_ignore_the_space_around_a_word():
    np.testing.assert_array_equal(*nwsil.word_vectors([" the\n", "the"]))


@pytest.mark.parametrize("name", NAMES)
def test_a_paraphrase_outscores_small_words(name, real_data):
    splits = load_caption_data(str(real_data / "coco")).splits
    tokenizer = tokenizer_of(name)
    lexicon = nwsil.lexicon(tokenizer, splits["train"].captions)
    assert wins(tokenizer, lexicon, splits["val"].captions) >= 95


@pytest.mark.parametrize("top_k", [0, 3])
def test_a_lexicon_and_a_table_come_back_from_their_files(top_k, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    policy = nwsil.Policy(np.arange(9) > 0, 0.5)
    lexicon = nwsil.Lexicon(vectors, np.arange(9, dtype=np.float32), policy, (2, 3), 0)
    for saved in (lexicon, nwsil.token_table(vectors, tau=0.1, top_k=top_k)):
        saved.save(path := tmp_path / "saved.safetensors")
        loaded = type(saved).load(path)
        assert jax.tree.structure(loaded) == jax.tree.structure(saved)
        jax.tree.map(np.testing.assert_array_equal, loaded, saved)
    with pytest.raises(nwsil.InputError, match="holds no lexicon"):
        nwsil.Lexicon.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(nwsil.InputError, match="Cannot read"):
        nwsil.TokenTable.load(path)


class NnxModel(nnx.Module):
    def __init__(self, size):
        self.embed = nnx.Embed(size, 4, rngs=nnx.Rngs(0))

    def start(self, rows):
        return jnp.zeros(rows)

    def step(self, state, tokens):
        return state, self.embed.attend(self.embed(tokens))

    def __call__(self, tokens):
        return self.step(None, jnp.roll(tokens, 1, 1))[1]


class LinenModel(nn.Module):
    size: int

    def setup(self):
        self.embed = nn.Embed(self.size, 4)

    start, step, __call__ = NnxModel.start, NnxModel.step, NnxModel.__call__


@pytest.mark.parametrize("name", NAMES)
def test_the_manuals_few_lines_lead_from_a_tokenizer_to_a_gradient(name, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "library.md").read_text("utf-8")
    snippets = re.findall(r"```python\n(lexicon = .*?)```", page, re.DOTALL)
    assert len(snippets) == 4
    tokenizer, lexicon = tokenizer_of(name), lexicon_of(name)
    build, tables = nwsil.token_table, []

    def built_once(*arguments, **keywords):
        tables.extend([] if tables else [build(*arguments, **keywords)])
        return tables[0]

    monkeypatch.setattr(nwsil, "token_table", built_once, raising=False)
    tokens, mask = encoded(tokenizer, lexicon, TEXTS)
    key, linen = jax.random.key(0), LinenModel(len(tokenizer))
    given = {"jax": jax, "nnx": nnx, "nwsil": nwsil, "partial": partial, "tokenizer": tokenizer}
    given |= {"texts": TEXTS, "tokens": tokens, "mask": mask, "key": key, "LENGTH": LENGTH}
    given |= {"ids": np.arange(4), "references": (tokens[:, None], mask[:, None])}
    given |= {"parameters": linen.init(key, tokens)}
    for snippet in snippets:
        assert len([line for line in snippet.splitlines() if line.strip()]) <= 10
        names = given | {"model": NnxModel(len(tokenizer)) if "nnx." in snippet else linen}
        exec(snippet, names)
        [gradient] = jax.tree.leaves(names["gradient"])
        assert np.isfinite(gradient).all() and gradient.any()


def test_whole_words_are_rewarded_as_text_reward_has_them():
    tokenizer, lexicon = tokenizer_of(NAMES[0]), lexicon_of(NAMES[0])
    words = nwsil.WholeWords(tokenizer, TEXTS)
    outputs = ["A dachshund is on it.", "of the to and in", "one puppy sits atop that"]
    samples = jax.tree.map(lambda x: x[None], encoded(tokenizer, lexicon, outputs))
    references = jax.tree.map(lambda x: x[None], encoded(tokenizer, lexicon, TEXTS[:2]))
    for reward, metric in (("wasserstein-f", "Wasserstein-F"), ("wasserstein", "Wasserstein-IDF")):
        expected = nwsil.TextReward(TEXTS, metric)(None, outputs, references=[TEXTS[:2]] * 3)
        np.testing.assert_allclose(
            words.rewards(samples, references, reward)[0], expected, atol=0.01
        )
    buffer = nwsil.ReplayBuffer.empty(inputs=1, size=2, length=LENGTH)
    step = partial(nwsil.wsil_step, buffer, np.arange(1), references=references, vectors=words)
    found = step(samples=samples, baseline="none")
    np.testing.assert_allclose(found.weights[0], [*expected, 0, 0], atol=0.01)
    assert tokenizer.decode(found.buffer.tokens[0, 0], skip_special_tokens=True) == outputs[0]
    with pytest.raises(ValueError, match="outside `jit`"):
        jax.jit(lambda x: step(samples=x))(samples)

    options = {"loss": "seq-cider-refs", "references": references, "tau": 1.0}
    batch = jax.random.key(0), *(x[:, 0] for x in references), lexicon
    drawn = nwsil.tok_seq_samples(*batch, samples=3, **options)
    rewards = words.rewards(drawn.sentences, references, "cider")

    def logits_of(_):
        return jnp.cos(jnp.arange(len(tokenizer))) * jnp.ones((1, LENGTH, 1))

    def nll(tokens, mask):
        return -nwsil.sequence_log_prob(logits_of(None)[0], tokens, mask)

    loss = nwsil.tok_seq_loss(
        batch[0], logits_of, *batch[1:], samples=drawn, rewards=rewards, **options
    )
    each = jax.vmap(nll)(*(x[0] for x in drawn.sentences))
    expected = 0.6 * nll(batch[1][0], batch[2][0]) + 0.4 * jax.nn.softmax(rewards[0] / 0.5) @ each
    assert np.ptp(rewards) > 0.01 and loss == pytest.approx(
        float(expected / batch[2].sum()), rel=1e-4
    )
