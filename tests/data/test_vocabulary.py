import json

import numpy as np
import pytest

from nwsil import marks
from nwsil.data.tokenizers.vocabulary import MARK_WORDS, Vocabulary
from tests.data.samples import refusal

SENTENCES = [["the", "owl", "sees", "the", "bat"], ["the", "owl", "bat", "café"]]


def test_words_follow_the_marks_by_count_and_then_alphabet():
    words = Vocabulary.build(SENTENCES).words
    assert words[marks.FIRST_WORD :] == ("the", "bat", "owl", "café", "sees")
    assert [words[i] for i in (marks.PAD, marks.START, marks.END, marks.UNKNOWN)] == [
        *("<pad>", "<start>", "<end>", "<unk>")
    ]


def test_rare_words_are_unknown_until_extended():
    small = Vocabulary.build(SENTENCES, min_count=2)
    assert len(small) == 7
    assert small.encode(["owl", "sees", "café"]) == [6, marks.UNKNOWN, marks.UNKNOWN]
    assert small.extended(SENTENCES).encode(["owl", "sees", "café"]) == [6, 8, 7]


def test_decoding_skips_padding_and_stops_at_the_end_mark():
    ids = np.array([4, marks.PAD, 6, marks.END, 5])
    assert Vocabulary.build(SENTENCES).decode(ids) == ["the", "owl"]


def test_text_that_spells_a_mark_is_not_that_mark():
    assert Vocabulary.build(SENTENCES).encode(["<end>"]) == [marks.UNKNOWN]
    assert Vocabulary.build([["<end>"]]).encode(["<end>"]) == [marks.FIRST_WORD]


def test_saving_and_loading(tmp_path):
    vocabulary = Vocabulary.build([*SENTENCES, ["<end>", "a\nb"]])
    vocabulary.save(tmp_path / "words.json")
    assert Vocabulary.load(tmp_path / "words.json") == vocabulary


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([], "not a vocabulary"),
        ({"words": MARK_WORDS}, "not a vocabulary"),
        ({"format_version": 1, "words": ["owl"]}, "not a vocabulary"),
        ({"format_version": 1, "words": [*MARK_WORDS, 7]}, "not a vocabulary"),
        ({"format_version": 1, "words": [*MARK_WORDS, "owl", "owl"]}, "not a vocabulary"),
        ({"format_version": 2, "words": MARK_WORDS}, "Upgrade nwsil"),
    ],
)
def test_other_files_are_refused(tmp_path, content, expected):
    (tmp_path / "words.json").write_text(json.dumps(content))
    assert expected in refusal(Vocabulary.load, tmp_path / "words.json")
