import json

import numpy as np
import pytest

from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS, Vocabulary
from tests.data.samples import refusal
from tests.special import BOS, EOS, FIRST_WORD, PAD, UNK

SENTENCES = [["the", "owl", "sees", "the", "bat"], ["the", "owl", "bat", "café"]]


def test_words_follow_the_special_tokens_by_count_and_then_alphabet():
    words = Vocabulary.build(SENTENCES).words
    assert words[FIRST_WORD:] == ("the", "bat", "owl", "café", "sees")
    assert [words[i] for i in (PAD, BOS, EOS, UNK)] == [*("<pad>", "<start>", "<end>", "<unk>")]


def test_rare_words_are_unknown_until_extended():
    small = Vocabulary.build(SENTENCES, min_count=2)
    assert len(small) == 7
    assert small.encode(["owl", "sees", "café"]) == [6, UNK, UNK]
    assert small.extended(SENTENCES).encode(["owl", "sees", "café"]) == [6, 8, 7]


def test_decoding_skips_padding_and_stops_at_the_eos():
    ids = np.array([4, PAD, 6, EOS, 5])
    assert Vocabulary.build(SENTENCES).decode(ids) == ["the", "owl"]


def test_text_that_spells_a_mark_is_not_that_mark():
    assert Vocabulary.build(SENTENCES).encode(["<end>"]) == [UNK]
    assert Vocabulary.build([["<end>"]]).encode(["<end>"]) == [FIRST_WORD]


def test_saving_and_loading(tmp_path):
    vocabulary = Vocabulary.build([*SENTENCES, ["<end>", "a\nb"]])
    vocabulary.save(tmp_path / "words.json")
    assert Vocabulary.load(tmp_path / "words.json") == vocabulary


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([], "not a vocabulary"),
        ({"words": SPECIAL_WORDS}, "not a vocabulary"),
        ({"format_version": 1, "words": ["owl"]}, "not a vocabulary"),
        ({"format_version": 1, "words": [*SPECIAL_WORDS, 7]}, "not a vocabulary"),
        ({"format_version": 1, "words": [*SPECIAL_WORDS, "owl", "owl"]}, "not a vocabulary"),
        ({"format_version": 2, "words": SPECIAL_WORDS}, "not a vocabulary"),
        ({"format_version": 3, "words": SPECIAL_WORDS}, "Upgrade nwsil"),
    ],
)
def test_other_files_are_refused(tmp_path, content, expected):
    (tmp_path / "words.json").write_text(json.dumps(content))
    assert expected in refusal(Vocabulary.load, tmp_path / "words.json")
