import collections
import hashlib
import itertools
import re

import pytest

from nwsil.data.captions.demo import demo_captions
from nwsil.data.captions.demo_words import NOUNS, PLURALS
from nwsil.data.captions.json_lines import write_caption_lines
from nwsil.data.captions.load import load_caption_data
from nwsil.data.tokenizers.languages import tokenize
from nwsil.evaluation.metrics.grammar import is_cut_off


@pytest.fixture(scope="module")
def demo():
    return demo_captions()


def test_it_passes_the_checks_on_users_data(demo, tmp_path):
    write_caption_lines(tmp_path, demo.splits)
    assert load_caption_data(str(tmp_path)).splits == demo.splits
    assert [len(split) for split in demo.splits.values()] == [2000, 200, 200]


def test_it_is_the_same_on_every_machine(demo):
    # Scores on the demo set are comparable only while this holds.
    text = "\n".join(c for split in demo.splits.values() for group in split.captions for c in group)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "468de5388a716fcf"


def test_scenes_have_five_different_whole_sentences(demo):
    groups = demo.splits["train"].captions
    assert {len(set(group)) for group in groups} == {5}
    captions = list(itertools.chain(*groups))
    assert not any(is_cut_off(tokenize(caption)) for caption in captions)
    assert not [c for c in captions if re.search(r"\b[Aa] [aeiou]|  |[{|}]", c)]


def test_captions_name_their_objects_with_varied_words(demo):
    train, used = demo.splits["train"], collections.defaultdict(set)
    for captions, objects in zip(train.captions, train.objects, strict=True):
        subject = objects[0].label
        for words in map(tokenize, captions):
            names = NOUNS[subject].split("|")
            named = {n for n in names if n in words or PLURALS.get(n, n + "s") in words}
            assert named, words
            used[subject] |= named
    assert min(map(len, used.values())) >= 2


def test_held_out_scenes_are_new_but_use_known_words(demo):
    def sentences(name):
        return {tuple(tokenize(c)) for group in demo.splits[name].captions for c in group}

    train, test = sentences("train"), sentences("test")
    assert len(test & train) < 0.25 * len(test)
    assert len(set().union(*test) - set().union(*train)) <= 2
