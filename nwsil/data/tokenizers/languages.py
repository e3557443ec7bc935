"""The words that metrics and rewards count, in any script."""

import re
import unicodedata
from collections.abc import Iterable
from enum import StrEnum

import regex

from nwsil.data.batches import evenly_spaced
from nwsil.data.tokenizers.treebank import treebank_words
from nwsil.errors import InputError

CHINESE = frozenset(["zh", "zho", "chi", "cmn", "yue", "wuu", "nan", "hak", "lzh", "cn"])
JAPANESE = frozenset(["ja", "jpn", "jp"])
UNSPACED = CHINESE | JAPANESE | {"th", "tha", "lo", "lao", "km", "khm", "my", "mya", "bur"}
UNSPACED |= {"bo", "bod", "tib", "dz", "dzo"}
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_IN_SCRIPTS = "".join(rf"\p{{sc={name}}}" for name in _SCRIPTS) + "\u30fc\uff70"  # And long vowels.
# A letter with its marks. Thai's and Lao's "am" is one too, though Unicode calls it a letter.
_CHARACTER = rf"(?:(?=[\p{{L}}\p{{Nl}}])[{_IN_SCRIPTS}][\p{{M}}\u0e33\u0eb3\uff9e\uff9f]*)"
UNSPACED_LETTER = regex.compile(f"[{_IN_SCRIPTS}]")
_MEASURED = 2000  # Texts.
_LEAST_SHARE = 0.02  # Of all letters. Fewer are names in a text of another language.
_MOST_SPACES = 0.15  # For each character. With more, the user has cut the text into words.


class WordRules(StrEnum):
    """How scores and rewards cut text into words. Signatures, IDF tables and runs store the names.

    A model's own `Tokenizer` is another thing: it loses nothing, and may write subwords.
    """

    COCO = "coco"
    CHARACTERS = "coco+char"  # In scripts without spaces, each character is a word.
    NONE = "none"
    FIRST_RELEASE = "coco-v1"

    @classmethod
    def of(cls, texts: Iterable[str], language: str = "") -> "WordRules":
        """The one for a language's code or, without one, for these texts.

        >>> [str(WordRules.of([text])) for text in ("A cat.", "小猫在睡觉。", "小猫 在 睡觉 。")]
        ['coco', 'coco+char', 'coco']
        """
        if language:
            return cls.CHARACTERS if language_code(language) in UNSPACED else cls.COCO
        if (text := "\n".join(evenly_spaced(list(texts), _MEASURED))).isascii():
            return cls.COCO
        characters = len(regex.findall(_CHARACTER, text))
        spaces = len(regex.findall(rf"{_CHARACTER} +(?={_CHARACTER})", text))
        enough = characters > max(_LEAST_SHARE * sum(map(str.isalpha, text)), 2)
        return cls.CHARACTERS if enough and spaces < _MOST_SPACES * characters else cls.COCO

    def words(self, text: str, *, signs: bool = True) -> list[str]:
        if self is WordRules.NONE:
            return text.split()
        if self is WordRules.CHARACTERS and not text.isascii():
            # These scripts' commas and full stops are dropped, as those of English are.
            text = spaced(regex.sub(r"(?![\x00-\u206f])\p{P}|[\u0e4f\u0e5a\u0e5b]", " ", text))
        first_release = self is WordRules.FIRST_RELEASE
        return treebank_words(text, signs=signs and not first_release, first_release=first_release)

    def joined(self, words: Iterable[str]) -> str:
        text = " ".join(words)
        if self is WordRules.CHARACTERS:
            return regex.sub(rf"({_CHARACTER}) (?={_CHARACTER})", r"\1", text)
        return text


def tokenize(text: str, *, language: str = "") -> list[str]:
    """Cuts raw text into lower-cased words, as the COCO evaluation tools do.

    In a script without spaces, such as Chinese or Thai, each letter with its marks is a word.

    Args:
      text: a sentence.
      language: a code such as "en" or "zh". By default the text decides.

    >>> tokenize("A dog's red T-shirt, on Elm St.")
    ['a', 'dog', "'s", 'red', 't-shirt', 'on', 'elm', 'st.']
    """
    plain = text.isascii() and not language
    return (WordRules.COCO if plain else WordRules.of([text], language)).words(text)


def spaced(text: str) -> str:
    """With spaces around each character of the scripts that have none."""
    return regex.sub(_CHARACTER, r" \g<0> ", unicodedata.normalize("NFC", text))


def is_chinese(texts: Iterable[str]) -> bool:
    """Of texts without spaces: whether they are in Chinese characters alone."""
    found = regex.findall(_CHARACTER, " ".join(evenly_spaced(list(texts), _MEASURED)))
    return len(regex.findall(r"\p{sc=Han}", "".join(found))) > 0.95 * len(found)


def language_code(language: str) -> str:
    """
    >>> language_code("zh_CN")
    'zh'
    """
    if not (match := re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)*", language.strip().lower())):
        raise InputError(f"The language is {language!r}. Write its code, such as en, de, hi or zh.")
    return match[1]
