"""From a user's tokenizer to all that the losses ask about its tokens."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.array_files import PathLike, load_arrays, save_arrays
from nwsil.data.tokenizers.foreign import ForeignTokenizer
from nwsil.data.vectors import subword_vectors
from nwsil.errors import InputError
from nwsil.evaluation.trainer_calls import reference_groups
from nwsil.sampling.policy import Policy

_TEXTS_AT_ONCE = 10_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lexicon:
    """What `lexicon` returns: a pytree, whose `end` and `pad` stay plain numbers under `jit`.

    Attributes:
      vectors: `[vocabulary, dim]` unit rows, and zeros for special tokens and bytes.
      masses: `[vocabulary]`: each token's IDF, or ones.
      policy: bans every special token but EOS.
      end: the EOS id, or a tuple if several were given.
      pad: the padding id, or EOS if the tokenizer has none.
    """

    vectors: Array
    masses: Array
    policy: Policy
    end: int | tuple[int, ...] = dataclasses.field(metadata={"static": True})
    pad: int = dataclasses.field(metadata={"static": True})

    def decoding(self, max_length: int) -> dict[str, Any]:
        """A decoder's keywords for this tokenizer. It starts from `pad`, as T5 and GPT-2 do."""
        special = {"start": self.pad, "end": self.end, "pad": self.pad}
        return {"policy": self.policy, "max_length": max_length, **special}

    def save(self, path: PathLike) -> None:
        """Writes the lexicon as one safetensors file."""
        arrays = {"vectors": self.vectors, "masses": self.masses, "allowed": self.policy.allowed}
        temperature = float(self.policy.temperature)
        save_arrays(path, "lexicon", arrays, end=self.end, pad=self.pad, temperature=temperature)

    @classmethod
    def load(cls, path: PathLike) -> "Lexicon":
        """Reads what `save` wrote."""
        arrays, values = load_arrays(path, "lexicon", ("vectors", "masses", "allowed"))
        vectors, masses, allowed = jax.device_put(arrays)
        policy = Policy(allowed, values["temperature"])
        return cls(vectors, masses, policy, _one_or_tuple(values["end"]), values["pad"])


def lexicon(
    tokenizer: Any,
    texts: Iterable[str | Sequence[str]] = (),
    *,
    size: int | None = None,
    end: int | Sequence[int] | None = None,
    pad: int | None = None,
    vectors: PathLike = "",
) -> Lexicon:
    """The vectors, masses, policy and special ids of a tokenizer.

    A token that begins a word has the vector of its spelling, without any mark or space. One inside
    a word has that vector negated, so that "the" in "bathe" is no synonym of the word "the".

    Args:
      tokenizer: of transformers, `tokenizers` or SentencePiece.
      texts: the training text, for IDF masses: a string, or a list of references, for each input.
        Without them "the" weighs as much as "zebra".
      size: the model's number of logits, if it has more than the tokenizer has tokens, as T5 does.
        The spare ones are banned.
      end: the EOS id or ids, in place of the tokenizer's EOS or, as for BERT, its separator.
      pad: likewise.
      vectors: a file or a model, as in `word_vectors`.
    """
    foreign = ForeignTokenizer.of(tokenizer)
    size = foreign.size if size is None else size
    ends = special_ends(foreign, end)
    pad = next(x for x in (pad, foreign.pad, ends[0]) if x is not None)
    if size < foreign.size or not all(0 <= token < size for token in (*ends, pad)):
        raise InputError(
            f"The tokenizer has {foreign.size:,} tokens. `size` must be at least that, and above "
            f"`end` and `pad`, but they are {size}, {_one_or_tuple(ends)} and {pad}."
        )
    rows = subword_vectors(*foreign.spellings(), str(vectors))
    table = np.pad(rows, ((0, size - foreign.size), (0, 0)))
    table[[*ends, pad]] = 0
    allowed = np.arange(size) < foreign.size
    allowed[[*foreign.special, pad]] = False
    allowed[list(ends)] = True
    masses = jnp.asarray(_idf(foreign, texts, size))
    policy = Policy(jnp.asarray(allowed))
    return Lexicon(jnp.asarray(table), masses, policy, _one_or_tuple(ends), pad)


def special_ends(tokenizer: ForeignTokenizer, end: int | Sequence[int] | None) -> tuple[int, ...]:
    """The ids that the caller gave, or else the tokenizer's one EOS."""
    ends = tokenizer.ends if end is None else tuple(np.ravel(end).tolist())
    if not ends or (end is None and len(ends) > 1):
        found = f"any of the ids {list(ends)} could be it" if ends else "it names none"
        raise InputError(f"The tokenizer's EOS is unknown: {found}. Give its id as `end`.")
    return ends


def _idf(tokenizer: ForeignTokenizer, texts: Iterable, size: int) -> np.ndarray:
    groups = list(filter(None, reference_groups(texts, "texts")))
    if len(groups) < 2:  # One text has no rare words.
        return np.ones(size, np.float32)
    counts = np.zeros(size, int)
    for first in range(0, len(groups), _TEXTS_AT_ONCE):
        some = groups[first : first + _TEXTS_AT_ONCE]
        rows = iter(tokenizer.encode(list(itertools.chain(*some))))
        for group in some:
            counts[list(set().union(*itertools.islice(rows, len(group))))] += 1
    return np.log(len(groups) / np.maximum(counts, 1)).astype(np.float32)


def _one_or_tuple(ids: Any) -> int | tuple[int, ...]:
    ids = np.ravel(ids).tolist()
    return ids[0] if len(ids) == 1 else tuple(ids)
