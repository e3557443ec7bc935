"""The host's part of the compiled Wasserstein-F: where sentences begin, and which are matched."""

import functools
import itertools
from typing import Any

import numpy as np

from nwsil.arrays import Sequences
from nwsil.data.reward_words import RewardWords, room
from nwsil.data.tokenizers.sentence_splitting import SHORTEST, Sentences
from nwsil.data.vectors import VectorCache
from nwsil.evaluation.idf import word_idf
from nwsil.evaluation.metrics.split_texts import KEPT, SplitTexts
from nwsil.rewards.wasserstein_f import SentenceCuts

_REMEMBERED = 1 << 14  # Texts. References and stored sentences come again.


class SentenceCutter:
    """Cuts and prunes with the scorer's code, and lays the result out in arrays of fixed shapes."""

    def __init__(self, words: RewardWords) -> None:
        self._table = word_idf(words.groups)
        self._vectors = VectorCache(words.vectors_path, words.vocabulary.words)
        self._sentences = functools.lru_cache(_REMEMBERED)(words.sentences)

    def __call__(self, xs: list[Sequences], ys: Sequences) -> SentenceCuts:
        """For the groups `xs`, side by side, against `ys`. All are the model's tokens."""
        x_texts = [list(itertools.chain(*rows)) for rows in zip(*map(self._texts, xs), strict=True)]
        y_texts = self._texts(ys)
        x_bounds = _bounds(x_texts, max(side.mask.shape[-1] for side in xs))
        y_bounds = _bounds(y_texts, ys.mask.shape[-1])
        groups, count, n = x_bounds[..., 1:].shape
        other, m = y_bounds[..., 1:].shape[1:]

        every = [Sentences(text[:n]) for row in x_texts for text in row]
        every += [Sentences(text[:m]) for row in y_texts for text in row]
        group, x, y = np.nonzero(x_bounds[:, :, None, -1] * y_bounds[:, None, :, -1])
        rows = group * count + x, groups * count + group * other + y
        problem, i, j = SplitTexts(every, self._vectors, self._table).pairs(*rows)

        pairs = np.full((groups, count * other * min(n * m, KEPT * (n + m))), -1, np.int32)
        owner = group[problem]
        place = np.arange(len(owner)) - np.searchsorted(owner, owner)
        cells = x[problem], y[problem], i, j
        pairs[owner, place] = np.ravel_multi_index(cells, (count, other, n, m))
        arrays: Any = x_bounds, y_bounds, pairs, _fillers(x_texts), _fillers(y_texts)
        return SentenceCuts(*arrays)

    def _texts(self, group: Sequences) -> list[list[Sentences]]:
        rows = zip(np.asarray(group.tokens), np.asarray(group.mask), strict=True)
        return [
            [self._sentences(tuple(ids[real].tolist())) for ids, real in zip(*row, strict=True)]
            for row in rows
        ]


def _fillers(texts: list[list[Sentences]]) -> np.ndarray:
    return np.array([[text.filler for text in row] for row in texts], np.float32)


def _bounds(texts: list[list[Sentences]], tokens: int) -> np.ndarray:
    """`[groups, count, sentences + 1]`, with room for any text of so many `tokens`."""
    words = room(tokens)
    most = words // SHORTEST + 1
    lengths = np.zeros((len(texts), len(texts[0]), 1 + most), np.int32)
    for row, group in zip(lengths, texts, strict=True):
        for own, text in zip(row, group, strict=True):
            own[1 : 1 + len(text)] = list(map(len, text[:most]))
    return np.minimum(lengths.cumsum(-1, np.int32), words)
