"""Fonts for the words in a picture."""

import unicodedata
from collections.abc import Iterable

from nwsil.errors import logger

_USUAL = "DejaVu Sans"  # matplotlib's own.
_CJK = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "IDEOGRAPHIC", "FULLWIDTH"}


def fonts_for(texts: Iterable[str]) -> list[str]:
    """Installed families that together draw `texts`. It warns of letters that none of them has."""
    from matplotlib import font_manager

    missing, families = (
        {x for text in texts for x in text if not x.isascii() and x.isprintable()},
        [_USUAL],
    )
    usual = [font_manager.findfont(_USUAL)] if missing else []
    for path in [*usual, *(sorted(font_manager.findSystemFonts()) if missing else [])]:
        try:
            font = font_manager.get_font(path)
            if drawn := {letter for letter in missing if font.get_char_index(ord(letter))}:
                # matplotlib's list of fonts is cached, and lacks those installed since.
                font_manager.fontManager.addfont(path)
                missing, families = missing - drawn, [*families, font.family_name]
        except (RuntimeError, OSError, NotImplementedError):  # Such as a font of bitmaps.
            continue
        if not missing:
            break
    if missing:
        logger.warning(
            "No installed font has %s, so the picture shows boxes. Install %s.",
            " ".join(sorted(missing)[:5]),
            " and ".join(sorted(set(map(_font_of, missing)))[:3]),
        )
    return list(dict.fromkeys(families))


def _font_of(letter: str) -> str:
    """
    >>> _font_of("\\u0915"), _font_of("\\u732b")
    ('Noto Sans Devanagari', 'Noto Sans CJK')
    """
    script = unicodedata.name(letter, "").replace("-", " ").partition(" ")[0]
    if script in _CJK:
        return "Noto Sans CJK"
    return "Noto Emoji" if unicodedata.category(letter) == "So" else f"Noto Sans {script.title()}"
