import pytest

from nwsil.data.io.files import read_json_lines
from nwsil.data.tokenizers.languages import tokenize
from nwsil.evaluation.endings import cut_off_share


@pytest.mark.parametrize("text", ["", "a goat with a", "a goat next to", "goats and", "a goat is"])
def test_a_broken_caption_counts(text):
    assert cut_off_share([text.split(), ["a", "goat"], ["goats"], ["two", "goats"]]) == 0.25


@pytest.mark.parametrize("text", ["a goat outside", "a bus passing by", "a goat with a can"])
def test_a_whole_caption_does_not(text):
    assert cut_off_share([text.split()]) == 0


def test_no_captions():
    assert cut_off_share([]) == 0


def test_peoples_captions_seldom_count(real_data):
    records = read_json_lines(real_data / "coco" / "val.jsonl.gz")
    assert cut_off_share([tokenize(c) for record in records for c in record["captions"]]) < 0.01
