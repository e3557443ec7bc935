"""A user's tokenizer from transformers, `tokenizers` or SentencePiece, behind one record."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nwsil.errors import InputError

_ENDS = ("</s>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<eos>", "[SEP]")
_PADS = ("<pad>", "[PAD]", "<|pad|>", "<|padding|>")
# What a tokenizer without a decoder leaves in its text.
_MARKS = re.compile("^(?:##(?=.)|[\u2581\u0120]+)|</w>$")


class ForeignTokenizer(NamedTuple):
    """What nwsil asks of a tokenizer.

    Attributes:
      size: its number of ids.
      encode: from texts to their ids, without special tokens.
      decode: from lists of ids to their texts, without special tokens.
      special: the ids that are no text.
      ends: the ids that could be its EOS.
      pad: None if it has none.
      name: from an id to its token, as the tokenizer spells it.
    """

    size: int
    encode: Callable[[list[str]], list[list[int]]]
    decode: Callable[[list[list[int]]], list[str]]
    special: frozenset[int]
    ends: tuple[int, ...]
    pad: int | None
    name: Callable[[int], str | None]

    @classmethod
    def of(cls, tokenizer: Any) -> "ForeignTokenizer":
        if hasattr(tokenizer, "all_special_ids"):
            return _of_transformers(tokenizer)
        if hasattr(tokenizer, "id_to_piece"):
            return _of_sentencepiece(tokenizer)
        if hasattr(tokenizer, "get_added_tokens_decoder"):
            return _of_tokenizers(tokenizer)
        raise InputError(
            f"`tokenizer` is a {type(tokenizer).__name__}. Give one that transformers, tokenizers "
            "or sentencepiece has loaded, such as AutoTokenizer.from_pretrained(NAME)."
        )

    def spellings(self) -> tuple[list[str], list[bool]]:
        """Each token's text without its marks, and whether it begins a word. A byte has none.

        Tokenizers mark that in many ways, but all decode such a token with a space before it.
        """
        ordinary = [token for token in range(self.size) if token not in self.special]
        ordinary = [x for x in ordinary if not (self.name(x) or "<0x").startswith("<0x")]
        alone = self.decode([[token] for token in ordinary])
        letters = (x for x, text in zip(ordinary, alone, strict=True) if text.strip().isalpha())
        anchor = next(letters, ordinary[0])
        [before] = self.decode([[anchor]])
        following = self.decode([[anchor, token] for token in ordinary])
        texts = [text.removeprefix(before) for text in following]
        # Without a decoder, every token is set apart and keeps its mark.
        keeps_marks = sum(text[1:2] in ("\u2581", "\u0120") for text in texts) > len(texts) / 20
        # A tokenizer that adds no space to a text begins it with a token such as "The".
        [[first, *_]] = self.encode([before.strip()])
        starts_bare = not self.decode([[anchor, first]])[0].removeprefix(before)[:1].isspace()
        spellings, starts = [""] * self.size, [False] * self.size
        for token, text in zip(ordinary, texts, strict=True):
            spelling = spellings[token] = _MARKS.sub("", text.strip())
            if keeps_marks:
                starts[token] = text[1:2] in ("\u2581", "\u0120")
            else:
                is_set_apart = text[:1].isspace() and not re.match("##.", text.strip())
                starts[token] = is_set_apart or (starts_bare and spelling.istitle())
        return spellings, starts


def _of_transformers(tokenizer: Any) -> ForeignTokenizer:
    added = tokenizer.added_tokens_decoder
    special = {*tokenizer.all_special_ids, *(x for x, token in added.items() if token.special)}
    end = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id

    def decode(rows: list[list[int]]) -> list[str]:
        return tokenizer.batch_decode(_without(rows, special), clean_up_tokenization_spaces=False)

    return ForeignTokenizer(
        len(tokenizer),
        lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"],
        decode,
        frozenset(special),
        () if end is None else (end,),
        tokenizer.pad_token_id,
        tokenizer.convert_ids_to_tokens,
    )


def _of_sentencepiece(tokenizer: Any) -> ForeignTokenizer:
    size = tokenizer.get_piece_size()
    special = {x for x in range(size) if tokenizer.is_control(x) or tokenizer.is_unknown(x)}
    end, pad = tokenizer.eos_id(), tokenizer.pad_id()
    return ForeignTokenizer(
        size,
        lambda texts: tokenizer.encode(texts, out_type=int, add_bos=False, add_eos=False),
        lambda rows: [tokenizer.decode(row) for row in _without(rows, special)],
        frozenset(special),
        () if end < 0 else (end,),
        None if pad < 0 else pad,
        tokenizer.id_to_piece,
    )


def _of_tokenizers(tokenizer: Any) -> ForeignTokenizer:
    """This library does not say which token is which, so their usual spellings decide."""
    added = tokenizer.get_added_tokens_decoder()
    named = {name: tokenizer.token_to_id(name) for name in (*_ENDS, *_PADS, "<unk>", "[UNK]")}
    special = {x for x, token in added.items() if token.special} | set(named.values()) - {None}
    pads = [named[name] for name in _PADS if named[name] is not None]

    def encode(texts: list[str]) -> list[list[int]]:
        rows = tokenizer.encode_batch(texts, add_special_tokens=False)
        return _without([row.ids for row in rows], special)  # It may pad.

    return ForeignTokenizer(
        tokenizer.get_vocab_size(),
        encode,
        lambda rows: tokenizer.decode_batch(_without(rows, special)),
        frozenset(special),
        tuple(named[name] for name in _ENDS if named[name] is not None),
        pads[0] if pads else None,
        tokenizer.id_to_token,
    )


def _without(rows: Sequence[Sequence[int]], special: set[int]) -> list[list[int]]:
    return [[token for token in row if token not in special] for row in rows]
