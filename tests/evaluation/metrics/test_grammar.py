import pytest

import nwsil
from nwsil.data.io.files import read_json_lines
from nwsil.evaluation.metrics.grammar import is_broken, is_cut_off


@pytest.mark.parametrize("text", ["", "a goat with a", "a goat next to", "goats and", "a goat is"])
def test_a_caption_without_its_end_is_cut_off(text):
    assert is_cut_off(text.split()) and not is_broken(text.split())


@pytest.mark.parametrize(
    "text", ["a man sitting on a talking on a cell phone", "a goat with a and a hen", "the a goat"]
)
def test_a_caption_without_a_noun_is_broken(text):
    assert is_broken(text.split()) and not is_cut_off(text.split())


@pytest.mark.parametrize(
    "text",
    ["a bus passing by", "a goat with a can", "a building with a clock", "a sleeping goat outside"],
)
def test_a_whole_caption_is_neither(text):
    assert not is_cut_off(text.split()) and not is_broken(text.split())


def test_both_are_shares_of_the_outputs():
    outputs = ["A goat with a.", "A on a hill.", "The of it.", "A goat."]
    found = nwsil.score(outputs, [["a goat"]] * 4, metrics="cut-off,broken")
    assert found.metrics == {"Cut-off": 25, "Broken": 50}


def test_peoples_captions_seldom_count(real_data):
    records = read_json_lines(real_data / "coco" / "val.jsonl.gz")
    captions = [caption for record in records for caption in record["captions"]]
    found = nwsil.score(captions, captions, metrics="Cut-off,Broken").metrics
    assert found["Cut-off"] < 1 and found["Broken"] < 0.5
