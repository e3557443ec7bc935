"""Lists of ids as padded arrays, and real captions as lists of words."""

import gzip
import itertools
import json
from functools import cache

import numpy as np

from nwsil.arrays import Sequences
from nwsil.data.tokenizers.languages import tokenize


def padded(groups, count, length, filler=0):
    """`[groups, count, length]` sequences from a list of lists of sentences."""
    tokens = np.full((len(groups), count, length), filler, np.int32)
    mask = np.zeros(tokens.shape, bool)
    for i, group in enumerate(groups):
        for j, sentence in enumerate(group):
            tokens[i, j, : len(sentence)], mask[i, j, : len(sentence)] = sentence, True
    return Sequences(tokens, mask)


def as_ids(groups):
    """The sorted words of groups of sentences, and the groups as indices into them."""
    words = sorted({word for group in groups for sentence in group for word in sentence})
    ids = {word: index for index, word in enumerate(words)}
    return words, [[[ids[word] for word in sentence] for sentence in group] for group in groups]


@cache
def coco_captions(real_data, images, length):
    """The first five captions of validation images, cut to `length` words."""
    with gzip.open(real_data / "coco" / "val.jsonl.gz", "rt", encoding="utf-8") as lines:
        records = [json.loads(line) for line in itertools.islice(lines, images)]
    return [[tokenize(text)[:length] for text in record["captions"][:5]] for record in records]
