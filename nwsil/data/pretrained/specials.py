"""Special tokens that users' data spells: a marker is that token, and any other stays text."""

import json
import re
from collections.abc import Iterable
from functools import cached_property

import tokenizers

from nwsil.special_tokens import SpecialTokens

_TURNS = re.compile(
    r"<\|(?:im_start|im_end|endoftext|eo[mt]_id|(?:start|end)_header_id|(?:begin|end)_of_text)\|>"
)
_THINKING = ("<think>", "</think>")
_PRIVATE = "\U0010fffd"


def control_tokens(
    tokenizer: tokenizers.Tokenizer, special: SpecialTokens, template: str
) -> list[str]:
    """The special tokens that begin, pad or end a text, or that part a `template`'s turns."""
    ids = {special.pad, special.bos, special.unk, *special.eos, *tokenizer.encode("").ids}
    return [
        token
        for number, token in special_spellings(tokenizer).items()
        if number in ids
        or _TURNS.fullmatch(token)
        or (token in template and token not in _THINKING)
    ]


def special_spellings(tokenizer: tokenizers.Tokenizer) -> dict[int, str]:
    added = sorted(tokenizer.get_added_tokens_decoder().items())
    return {number: token.content for number, token in added if token.special}


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


class GuardedEncoder:
    """Encodes text in which a template's control tokens are tokens, and the data's are text.

    Its tokenizer knows each control token by an alias of the same length. Data is `guarded` by
    those aliases while a template renders it, and `encode` then swaps the two spellings.
    """

    def __init__(self, tokenizer: tokenizers.Tokenizer, controls: Iterable[str]) -> None:
        self._original = tokenizer
        self._aliases = {token: _PRIVATE + token[1:] for token in controls}
        self._swaps = self._aliases | {alias: token for token, alias in self._aliases.items()}
        self._either = any_of(self._swaps)

    def guarded(self, text: str) -> str:
        return self._either.sub(lambda match: self._swaps[match[0]], text)

    def encode(self, rendered: Iterable[str]) -> list[tokenizers.Encoding]:
        return self._tokenizer.encode_batch(list(map(self.guarded, rendered)))

    @cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        content, aliases = json.loads(self._original.to_str()), self._aliases
        model = content["model"]
        for token in content["added_tokens"]:
            token["content"] = aliases.get(token["content"], token["content"])
        if isinstance(model["vocab"], dict):
            model["vocab"] = {aliases.get(x, x): number for x, number in model["vocab"].items()}
        else:
            model["vocab"] = [[aliases.get(x, x), score] for x, score in model["vocab"]]
        if unknown := model.get("unk_token"):
            model["unk_token"] = aliases.get(unknown, unknown)
        if "merges" in model:
            pairs = (x.split(" ") if isinstance(x, str) else x for x in model["merges"])
            model["merges"] = [x for x in pairs if not aliases.keys() & {*x, "".join(x)}]
        # It would add special tokens, and trim the spaces off the offsets.
        return tokenizers.Tokenizer.from_str(json.dumps(content | {"post_processor": None}))
