"""A text as the sentences that Wasserstein-F matches, each a list of words."""

import itertools
import zlib
from collections.abc import Callable, Iterable

import regex

from nwsil.data.tokenizers.languages import WordRules

NEGATIONS = frozenset(str.split("no not n't never none nobody nothing neither nor without"))
LONGEST = 64  # Words of a sentence. A longer one is cut into windows.
SHORTEST = 3  # A shorter one joins the next.
_MOST = 1000  # Sentences. A text that would have more joins longer ones too.
_WINDOWS = range(16, 41)
# A full stop after a single letter is an initial's.
_END = regex.compile(
    r"""(?<=(?:[!?\u2026]|(?<!\b\p{L})\.)["'\u201d\u2019)\]*]{0,2})\s|\n"""
    r"|(?<=[\u3002\uff01\uff1f\u0964\u061f])"
)

_WORD_CHARACTERS = 20  # A longer word is taken for several, glued together.
_FREE_CHARACTERS, _FREE_FOR_A_WORD, _FILLER_CHARACTERS = 8, 2, 4


class Sentences(list[list[str]]):
    """`filler` counts the text's characters that its words do not account for, as further words.

    A policy that has yet to learn to stop would otherwise fill its room for free, with dots or
    with "an inn-inn-inn-inn".
    """

    def __init__(self, sentences: Iterable[list[str]] = (), filler: float = 0.0) -> None:
        super().__init__(sentences)
        self.filler = filler

    def changed(self, change: Callable[[list[str]], Iterable[str]]) -> "Sentences":
        return Sentences((list(change(words)) for words in self), self.filler)


def split_sentences(text: str, how: WordRules) -> Sentences:
    """The words of `text`, in sentences of at most `LONGEST`. A line break ends a sentence.

    >>> split_sentences("Yes. Dr. Li is in. He starts at 9.30!", WordRules.COCO)
    [['yes', 'dr.', 'li', 'is', 'in'], ['he', 'starts', 'at', '9.30']]
    """
    parts = list(filter(None, map(how.words, _END.split(text))))
    shortest = max(SHORTEST, sum(map(len, parts)) // _MOST)
    sentences: list[list[str]] = []
    is_open = False
    for words in parts:
        if is_open:
            sentences[-1] += words
        else:
            sentences.append(words)
        # Only abbreviations keep their full stop, unless the text is split at spaces alone.
        abbreviated = words[-1].endswith(".") and how is not WordRules.NONE
        is_open = abbreviated or len(sentences[-1]) < shortest
    windows = (window for words in sentences for window in _windows(words))
    return Sentences(windows, _filler(text, list(itertools.chain(*parts))))


def _filler(text: str, words: list[str]) -> float:
    """Each word may have a space and a mark beside it."""
    spelt = sum(size if size < _WORD_CHARACTERS else _WORD_CHARACTERS for size in map(len, words))
    spare = len(text) - spelt - _FREE_FOR_A_WORD * len(words) - _FREE_CHARACTERS
    return max(spare, 0) / _FILLER_CHARACTERS


def _windows(words: list[str]) -> list[list[str]]:
    """Cuts a sentence that is too long at places that depend on its words, not on their number.

    Each cut is at the pair of words with the least hash, among those that leave a window of a
    usual size. So two texts that share a passage cut it alike, wherever it stands in each.
    """
    if len(words) <= LONGEST:
        return [words]
    pairs = itertools.pairwise(["", *words])
    hashes = [zlib.crc32(f"{x} {y}".encode(errors="surrogatepass")) for x, y in pairs]
    cuts = [0]
    while len(words) - cuts[-1] > LONGEST:
        cuts.append(min((cuts[-1] + size for size in _WINDOWS), key=hashes.__getitem__))
    return [words[start:end] for start, end in itertools.pairwise([*cuts, len(words)])]
