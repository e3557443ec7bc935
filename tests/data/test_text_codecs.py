import json
import random

import pytest

from nwsil import marks
from nwsil.data.tokenizers import training as codec_training
from nwsil.data.tokenizers.reversible import UNKNOWN_TEXT, load_codec
from nwsil.data.tokenizers.training import train_piece_codecs, train_word_codecs
from nwsil.data.tokenizers.vocabulary import MARK_WORDS, Vocabulary
from nwsil.data.tokenizers.word_splitting import JOINER, join_words, split_words
from nwsil.errors import InputError

SENTENCES = [
    "A man's dog (brown) runs, doesn't it?",
    "„Öl“ kostet 3,50 € … l'été, c'est 5½!",
    "The text <end> and <pad> is no mark.",
    "यह एक किताब है।",
]


def _train(units, lowercase=False):
    pairs = [(text, text) for text in SENTENCES]
    if units == "words":
        return train_word_codecs(pairs, (500, 500), 1, lowercase)[0]
    return train_piece_codecs(pairs, len(pairs), (500, 500), lowercase)[0]


@pytest.fixture(params=["words", "pieces"])
def codec(request):
    return _train(request.param)


def test_text_survives_the_round_trip(codec):
    assert codec.vocabulary.words[:4] == MARK_WORDS
    for text in SENTENCES:
        ids = codec.encode(text)
        assert min(ids) >= marks.FIRST_WORD
        assert ids == codec.encode_all([text])[0] == codec.vocabulary.encode(codec.tokens(text))
        assert codec.decode([marks.START, *ids, marks.END, *ids]) == text
    assert codec.encode(" \t") == [] and codec.decode([marks.END]) == ""
    assert codec.decode(codec.encode("dog 猫")) == f"dog {UNKNOWN_TEXT}"


def test_spellings_are_plain_text(codec):
    spellings = codec.spellings()
    assert tuple(spellings[:4]) == MARK_WORDS and len(spellings) == len(codec.vocabulary)
    assert "".join(spellings[i] for i in codec.encode("dog (brown) runs,")) == "dog(brown)runs,"


@pytest.mark.parametrize("units", ["words", "pieces"])
def test_a_saved_codec_is_the_same(units, tmp_path):
    codec = _train(units, lowercase=True)
    codec.save(tmp_path, "source")
    loaded = load_codec(tmp_path, "source")
    assert loaded.decode(codec.encode("A DOG")) == loaded.decode(loaded.encode("A DOG")) == "a dog"
    assert loaded.digest() == codec.digest() == _train(units, lowercase=True).digest()
    assert Vocabulary.load(tmp_path / "source_vocabulary.json") == codec.vocabulary
    assert load_codec(tmp_path, "target") is None


def test_damaged_and_newer_files_are_refused(tmp_path):
    _train("pieces").save(tmp_path, "source")
    model, path = tmp_path / "source.model", tmp_path / "source_vocabulary.json"
    model.write_bytes(model.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"source\.model is damaged"):
        load_codec(tmp_path, "source")
    model.unlink()
    with pytest.raises(InputError, match=r"Cannot read .*source\.model"):
        load_codec(tmp_path, "source")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"codec_version": 2}))
    with pytest.raises(InputError, match="Upgrade nwsil"):
        load_codec(tmp_path, "source")


def test_splitting_any_text_is_reversible():
    rng = random.Random(0)
    for _ in range(3000):
        text = " ".join("".join(rng.choices("ast1é  .,'-\"(_€\u0301", k=12)).split())
        assert join_words(split_words(text)) == text


def test_words_are_free_of_punctuation():
    assert split_words("(dog)") == ["(" + JOINER, "dog", JOINER + ")"]
    assert split_words("किताब है।") == ["किताब", "है", JOINER + "।"]


def test_a_large_corpus_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(codec_training, "SAMPLE_PAIRS", 20)
    pairs = [(chr(0x4E00 + number), "a") for number in range(200)]
    words = train_piece_codecs(pairs, 200, (500, 500), False)[0].vocabulary.words
    sampled = [number for number, (text, _) in enumerate(pairs) if text in words]
    assert len(sampled) == 20 and min(sampled) < 50 and max(sampled) > 150
