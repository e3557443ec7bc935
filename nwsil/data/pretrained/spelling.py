"""What a pretrained tokenizer makes of a user's text: what it cannot spell, and special tokens."""

import collections
import functools
from collections.abc import Sequence

from nwsil.data.pairs.corpus import Example
from nwsil.data.pretrained.sides import AnswerTokenizer
from nwsil.data.pretrained.specials import any_of, special_spellings
from nwsil.data.records.names import listed
from nwsil.data.records.splits import input_key
from nwsil.errors import InputError, logger

_MOST_EQUAL = 0.1  # The share of the sources that may become equal to others.
_INDENT = "  "


def spelling_notice(tokenizer: AnswerTokenizer, examples: Sequence[Example]) -> str:
    """Counts the texts that lose characters. Refuses data whose sources then become equal."""
    sides = {
        "source": [one.source for one in examples],
        "reference": [text for one in examples for text in one.references],
    }
    markers = _log_special_tokens(tokenizer, [*sides["source"], *sides["reference"]])
    spells, losses = functools.cache(tokenizer.spells), []
    for side, texts in sides.items():
        parts = ({*plain, *[_INDENT] * (_INDENT in plain)} for plain in map(markers, texts))
        lost = [[x for x in sorted(some) if not spells(x)] for some in parts]
        if damaged := [text for text, some in zip(texts, lost, strict=True) if some]:
            counts = collections.Counter(x for some in lost for x in some)
            names = listed(x for x, _ in counts.most_common()) + ", ..." * (len(counts) > 12)
            losses.append(f"{names} in {len(damaged):,} of {len(texts):,} {side}s")
            if side == "source":
                _refuse_equal_sources(tokenizer, damaged, len(texts), names)
    if not losses:
        return ""
    notice = f"The model's tokenizer cannot spell {', nor '.join(losses)}."
    logger.warning("%s The model neither reads nor writes them. A byte-level one would.", notice)
    return notice


def _log_special_tokens(tokenizer: AnswerTokenizer, texts: Sequence[str]) -> functools.partial:
    """Returns what puts a plain letter in place of each marker of a text."""
    specials = any_of(special_spellings(tokenizer.library).values())
    found = sorted({token for text in texts for token in specials.findall(text)})
    markers = [token for token in found if token not in tokenizer.frame.controls]
    if markers:
        logger.info("The data spells %s. Each is read as that one token.", listed(markers))
    if controls := [token for token in found if token not in markers]:
        logger.info("The data spells %s. These stay text, and end no turn.", listed(controls))
    return functools.partial(any_of(markers).sub, "a")


def _refuse_equal_sources(
    tokenizer: AnswerTokenizer, damaged: list[str], count: int, names: str
) -> None:
    distinct = list({input_key(text): text for text in damaged}.values())
    alike = collections.Counter(map(tuple, tokenizer.encode_all(distinct)))
    if (equal := sum(size for size in alike.values() if size > 1)) > _MOST_EQUAL * count:
        raise InputError(
            f"The model's tokenizer cannot spell {names}, so {equal:,} of the {count:,} sources "
            "become equal to others. Set config.model.pretrained to a model that can, such as one "
            "with a byte-level tokenizer."
        )
