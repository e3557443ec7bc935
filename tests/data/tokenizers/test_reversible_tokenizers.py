import json
import random

import pytest

from nwsil.data.pairs.corpus import Example
from nwsil.data.tokenizers import training
from nwsil.data.tokenizers.reversible import UNKNOWN_TEXT, load_tokenizer
from nwsil.data.tokenizers.training import train_subword_tokenizers, train_word_tokenizers
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS, Vocabulary
from nwsil.data.tokenizers.word_splitting import JOINER, join_words, split_words
from nwsil.errors import InputError
from tests.special import BOS, EOS, FIRST_WORD

SENTENCES = [
    "A man's dog (brown) runs, doesn't it?",
    "„Öl“ kostet 3,50 € … l'été, c'est 5½!",
    "The text <end> and <pad> is no mark.",
    "यह एक किताब है।",
    "  def f(x):\n\n\tif x:  return x \n",
]


def _train(units, lowercase=False):
    pairs = [Example(text, [text]) for text in SENTENCES]
    if units == "words":
        return train_word_tokenizers(pairs, (500, 500), 1, lowercase)[0]
    return train_subword_tokenizers(pairs, len(pairs), (500, 500), lowercase)[0]


@pytest.fixture(params=["words", "pieces"])
def tokenizer(request):
    return _train(request.param)


def test_text_survives_the_round_trip(tokenizer):
    assert tokenizer.vocabulary.words[:4] == SPECIAL_WORDS
    for text in SENTENCES:
        ids = tokenizer.encode(text)
        assert min(ids) >= FIRST_WORD
        assert (
            ids
            == tokenizer.encode_all([text])[0]
            == tokenizer.vocabulary.encode(tokenizer.tokens(text))
        )
        assert tokenizer.decode([BOS, *ids, EOS, *ids]) == text
    assert tokenizer.encode("") == [] and tokenizer.decode([EOS]) == ""
    assert tokenizer.decode(tokenizer.encode("dog 猫")) == f"dog {UNKNOWN_TEXT}"


def test_spellings_are_plain_text(tokenizer):
    spellings = tokenizer.spellings()
    assert tuple(spellings[:4]) == SPECIAL_WORDS and len(spellings) == len(tokenizer.vocabulary)
    assert "".join(spellings[i] for i in tokenizer.encode("dog (brown) runs,")) == "dog(brown)runs,"


@pytest.mark.parametrize("units", ["words", "pieces"])
def test_a_saved_codec_is_the_same(units, tmp_path):
    tokenizer = _train(units, lowercase=True)
    tokenizer.save(tmp_path, "source")
    loaded = load_tokenizer(tmp_path, "source")
    assert (
        loaded.decode(tokenizer.encode("A DOG")) == loaded.decode(loaded.encode("A DOG")) == "a dog"
    )
    assert loaded.digest() == tokenizer.digest() == _train(units, lowercase=True).digest()
    assert Vocabulary.load(tmp_path / "source_vocabulary.json") == tokenizer.vocabulary
    assert load_tokenizer(tmp_path, "target") is None


def test_damaged_and_newer_files_are_refused(tmp_path):
    _train("pieces").save(tmp_path, "source")
    model, path = tmp_path / "source.model", tmp_path / "source_vocabulary.json"
    model.write_bytes(model.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"source\.model is damaged"):
        load_tokenizer(tmp_path, "source")
    model.unlink()
    with pytest.raises(InputError, match=r"Cannot read .*source\.model"):
        load_tokenizer(tmp_path, "source")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"codec_version": 4}))
    with pytest.raises(InputError, match="Upgrade nwsil"):
        load_tokenizer(tmp_path, "source")


def test_splitting_any_text_is_reversible():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices("ast1é  \n\t.,'-\"(_€\u0301", k=12))
        assert join_words(split_words(text)) == text


def test_words_are_free_of_punctuation():
    assert split_words("(dog)") == ["(" + JOINER, "dog", JOINER + ")"]
    assert split_words("किताब है।") == ["किताब", "है", JOINER + "।"]


def test_a_large_corpus_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(training, "SAMPLE_PAIRS", 20)
    pairs = [Example(chr(0x4E00 + number), ["a"]) for number in range(200)]
    words = train_subword_tokenizers(pairs, 200, (500, 500), False)[0].vocabulary.words
    sampled = [number for number, (text, _) in enumerate(pairs) if text in words]
    assert len(sampled) == 20 and min(sampled) < 50 and max(sampled) > 150
