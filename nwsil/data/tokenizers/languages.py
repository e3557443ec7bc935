"""The words that metrics and rewards count, in any script; and what a text's language implies."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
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
# Common small words, of English and of other languages in Latin letters.
_ENGLISH = re.compile("the|of|and|with|is|are|was|to|on|at|for|this|that|it|his|her|from")
_FOREIGN = re.compile(
    "der|das|und|ein|eine|einem|einer|mit|ist|auf|le|les|une|des|est|avec|dans|sur|el|los|las|con|"
    "una|del|il|di|che|della|um|uma|com|het|een|och|att|og|yang|dan"
)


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

    def words(self, text: str) -> list[str]:
        if self is WordRules.NONE:
            return text.split()
        if self is WordRules.CHARACTERS and not text.isascii():
            # These scripts' commas and full stops are dropped, as those of English are.
            text = spaced(regex.sub(r"(?![\x00-\u206f])\p{P}|[\u0e4f\u0e5a\u0e5b]", " ", text))
        return treebank_words(text, first_release=self is WordRules.FIRST_RELEASE)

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


def english_vectors_note(sentences: Sequence[Sequence[str]], cure: str, language: str = "") -> str:
    """A caution for tokenised text that meets the default vectors, or nothing if it is English."""
    if language:
        foreign = language_code(language) not in ("en", "eng")
    else:
        words = [x.lower() for x in itertools.chain(*evenly_spaced(sentences, _MEASURED))]
        english = sum(map(bool, map(_ENGLISH.fullmatch, words)))
        other = sum(
            bool(_FOREIGN.fullmatch(x)) or (not x.isascii() and x[0].isalpha()) for x in words
        )
        foreign = other > max(english, len(words) / 10) or english < len(words) / 50 - 4
    verdict = "is not" if language else "seems not to be"
    return foreign * (
        f"The default word vectors are English, and this text {verdict}. "
        f"They then match words by their spelling more than by their meaning. {cure} vectors of "
        "its language, such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
    )
