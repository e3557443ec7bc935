import random

import pytest

from nwsil.data.tokenizers.languages import tokenize
from tests.coco_tools import stanford

CASES = {
    "  Two   Goats on a\nhill . ": "two goats on a hill",
    "A goat's bell, kids' toys; it isn't loud!": "a goat 's bell kids toys it is n't loud",
    "A T.V. on Elm St. at 5:30": "a t.v. on elm st. at 5:30",
    "A goat on Elm St.": "a goat on elm st.",
    "1,000 goats cost $3.50": "1,000 goats cost $ 3.50",
    "A well-fed black/white goat": "a well-fed black/white goat",
    'A sign says "no goats" (really)': "a sign says no goats -lrb- really -rrb-",
    "Goats cannot fly": "goats can not fly",
    "A goat\u2019s \u201ccafé\u201d": "a goat 's café",
    "Salt & pepper at six o'clock...": "salt & pepper at six o'clock",
    "A goat -- asleep": "a goat asleep",
}


@pytest.mark.parametrize(("caption", "expected"), CASES.items())
def test_conventions(caption, expected):
    assert tokenize(caption) == expected.split()


def test_the_conventions_are_stanfords():
    assert stanford(CASES) == [expected.split() for expected in CASES.values()]


def test_accents_have_one_spelling():
    assert tokenize("Cafe\u0301") == ["caf\u00e9"]


def test_any_text_gives_clean_words_and_keeps_its_letters():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices("aBnst19é  .,'-/&!\"\n\t\0\u2019\u200b", k=rng.randrange(20)))
        words = tokenize(text)
        assert all(word.isprintable() and word.split() == [word] for word in words), text
        assert [*filter(str.isalnum, "".join(words))] == [*filter(str.isalnum, text.lower())]
