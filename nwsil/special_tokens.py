"""The ids of a vocabulary that are not words. A tokenizer hands them to everything else."""

from collections.abc import Sequence
from dataclasses import dataclass, field

DEFAULT_BOS, DEFAULT_EOS = 1, 2
End = int | Sequence[int] | None  # The EOS ids, as a decoder takes them.


@dataclass(frozen=True)
class SpecialTokens:
    """The defaults are those of the vocabularies that nwsil learns.

    Masks say what is padding, never ids, so `pad` may be an EOS id too.

    Attributes:
      pad: fills short rows.
      bos: begins a sentence, or None if the tokenizer has no such token.
      eos: any of these ends a sentence, and the first is appended to training text. With none,
        every sentence has the full length.
      unk: stands for any word outside the vocabulary, or None if there are no such words.
      reserved: further ids that are never written.
      start: the decoder's first input: BOS, or else PAD, as in T5 and GPT-2.
      ids: all of the above, sorted.

    >>> gpt2 = SpecialTokens(pad=50256, bos=None, eos=(50256,), unk=None)
    >>> gpt2.start, gpt2.ids
    (50256, (50256,))
    """

    pad: int = 0
    bos: int | None = DEFAULT_BOS
    eos: tuple[int, ...] = (DEFAULT_EOS,)
    unk: int | None = 3
    reserved: tuple[int, ...] = ()
    start: int = field(init=False)
    ids: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        ids = {self.pad, self.bos, *self.eos, self.unk, *self.reserved}
        object.__setattr__(self, "start", self.pad if self.bos is None else self.bos)
        object.__setattr__(self, "ids", tuple(sorted(x for x in ids if x is not None)))
