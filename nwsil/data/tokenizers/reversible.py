"""Text to ids and back, by words or by SentencePiece's subwords."""

import abc
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nwsil import limits
from nwsil.data.io.files import check_version, read_json
from nwsil.data.io.storage import write_atomically
from nwsil.data.pairs.corpus import Example
from nwsil.data.records.chats import Chat
from nwsil.data.tokenizers.languages import UNSPACED_LETTER
from nwsil.data.tokenizers.treebank import UNKNOWN_TEXT
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS, Vocabulary
from nwsil.data.tokenizers.word_splitting import JOINER, join_words, split_words
from nwsil.errors import InputError

BOUNDARY = "\u2581"  # How SentencePiece writes a space.
BEFORE_VALUE = re.compile(r'(?<=[\[({=|>"])(?=\w)|(?<=[:;,])(?=[^\W\d])')
_VERSION = 3  # Raise it when a tokenizer's files would give other ids.
_ESCAPED = {"\n ": "\n", f"{JOINER} ": "", JOINER * 2: JOINER, f"{JOINER}_": BOUNDARY}
_ESCAPE = re.compile("|".join(_ESCAPED))
_BYTE = re.compile("<0x([0-9A-F]{2})>")
_RESTORE = "Restore it, or use a new workdir."


def for_subwords(text: str, mark: str = "") -> str:
    """The text that SentencePiece is given. `SubwordTokenizer` undoes all of it.

    A subword holds the space before it. So that a word has the same ids wherever it stands, each
    line gets a space in front; and with a `mark`, so does each value of a source's fields. A text
    in a script without spaces gets none, or a model would learn to write them.

    >>> for_subwords("name[Red Fox]\\nopens:noon", mark="+ ")
    ' name[+ Red Fox]\\n opens:+ noon'
    """
    text = text.replace(JOINER, JOINER * 2).replace(BOUNDARY, f"{JOINER}_").replace("\n", "\n ")
    space = "" if not text or UNSPACED_LETTER.match(text) else " "
    return space + (BEFORE_VALUE.sub(mark, text) if mark else text)


class Encoded(NamedTuple):
    """An input's ids, and whether they were cut; and those of each whole reference, with EOS."""

    source: list[int]
    is_cut: bool
    references: list[list[int]]


class Tokenizer(abc.ABC):
    """One side's way from text to ids, and back to the same text."""

    version = _VERSION
    is_exact = True  # False for those of earlier releases, which made every text one line.
    context = limits.CONTEXT  # The most tokens of a source, or of a reference.
    shared_context = 0  # The most tokens of a source and its reference together, if limited.

    def __init__(self, vocabulary: Vocabulary, lowercase: bool) -> None:
        self.vocabulary, self.lowercase = vocabulary, lowercase

    @abc.abstractmethod
    def tokens(self, text: str) -> list[str]:
        """The text of each id of `encode(text)`, even where that id is UNK."""

    @abc.abstractmethod
    def spelling(self, token: str) -> str:
        """The string under which to look up a token's word vector."""

    @abc.abstractmethod
    def _join(self, tokens: Iterable[str]) -> str: ...

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with no BOS or EOS."""
        return self.encode_all([text])[0]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.vocabulary.encode(self.tokens(text)) for text in texts]

    def sources(self, texts: Sequence[str], limit: int) -> tuple[list[list[int]], list[bool]]:
        """The ids that a model reads, with EOS and at most `limit`; and which were cut to that.

        A chat loses its start, and any other source its end.
        """
        encoded = self.encode_all(texts)
        kept = (
            ids[1 - limit :] if isinstance(text, Chat) else ids[: limit - 1]
            for text, ids in zip(texts, encoded, strict=True)
        )
        return list(map(self.vocabulary.ended, kept)), [len(ids) >= limit for ids in encoded]

    def pairs(self, examples: Sequence[Example], target: "Tokenizer", limit: int) -> list[Encoded]:
        """Sources of at most `limit` tokens, with their references in the ids of `target`."""
        rows = iter(target.encode_all([text for one in examples for text in one.references]))
        sources = self.sources([one.source for one in examples], limit)
        return [
            Encoded(ids, is_cut, [target.vocabulary.ended(next(rows)) for _ in one.references])
            for one, ids, is_cut in zip(examples, *sources, strict=True)
        ]

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        """The text before the first EOS. An id without a word reads `UNKNOWN_TEXT`.

        `words` may give the vocabulary's words with further ones.
        """
        words, special = words or self.vocabulary.words, self.vocabulary.special
        return self._join(
            words[token] if 0 <= token < len(words) and token != special.unk else UNKNOWN_TEXT
            for token in self.vocabulary.before_eos(ids)
        )

    def as_fed(self, ids: Iterable[int]) -> str:
        """All the text of a source's ids, or of a reference's without its EOS."""
        return self.decode(ids)

    def spells(self, characters: str) -> bool:
        text = f"a{characters}a"
        found = self.decode(self.encode(text))
        return (characters.lower() if self.lowercase else characters) in found

    def spellings(self) -> list[str]:
        return [*SPECIAL_WORDS, *map(self.spelling, self.vocabulary.words[len(SPECIAL_WORDS) :])]

    def digest(self) -> str:
        """Equal for two tokenizers only if they give the same ids."""
        return hashlib.sha256(json.dumps(self._description()).encode()).hexdigest()

    def save(self, folder: Path, side: str) -> None:
        """Writes `{side}_vocabulary.json`, which `Vocabulary.load` reads too."""
        text = json.dumps(self._description(), indent=0) + "\n"
        write_atomically(folder / f"{side}_vocabulary.json", text)

    def _normalized(self, text: str) -> str:
        return text.lower() if self.lowercase else text

    def _description(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "codec_version": self.version,
            "units": "words",
            "lowercase": self.lowercase,
            "words": self.vocabulary.words,
        }


class WordTokenizer(Tokenizer):
    def tokens(self, text: str) -> list[str]:
        return split_words(self._normalized(text))

    def spelling(self, token: str) -> str:
        return token.strip(JOINER)

    def _join(self, tokens: Iterable[str]) -> str:
        return join_words(tokens)


class SubwordTokenizer(Tokenizer):
    """One side of a vocabulary that both share has a `side`, and bytes to spell any character."""

    def __init__(self, model: bytes, lowercase: bool, side: str = "") -> None:
        import sentencepiece

        self.model, self.side = model, side
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        subwords = map(self._processor.id_to_piece, range(self._processor.get_piece_size()))
        super().__init__(Vocabulary(tuple(subwords)), lowercase)
        self._mark = f"{JOINER} " if side == "source" and JOINER in self.vocabulary.words else ""

    def tokens(self, text: str) -> list[str]:
        return self._processor.encode(self._given(text), out_type=str)

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(self._given(text))  # A list would start threads.

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        # Given a list, SentencePiece works on every core.
        return self._processor.encode(list(map(self._given, texts)))

    def spelling(self, token: str) -> str:
        return token.replace(BOUNDARY, "")

    def save(self, folder: Path, side: str) -> None:
        # The model first: it only counts once the vocabulary file, written atomically, names it.
        write_atomically(folder / f"{side}.model", self.model)
        super().save(folder, side)

    def _given(self, text: str) -> str:
        return for_subwords(self._normalized(text), self._mark)

    def _join(self, tokens: Iterable[str]) -> str:
        parts = (bytes.fromhex(x[3:5]) if _BYTE.fullmatch(x) else x.encode() for x in tokens)
        text = b"".join(parts).decode(errors="replace").replace(BOUNDARY, " ")
        return _ESCAPE.sub(lambda match: _ESCAPED[match[0]], text.removeprefix(" "))

    def _description(self) -> dict[str, Any]:
        own = {"units": "pieces", "model_sha256": hashlib.sha256(self.model).hexdigest()}
        shared = {"units": "shared", "side": self.side} if self.side else {}
        return super()._description() | own | shared


Kinds = Mapping[tuple[str, int], Callable[..., Tokenizer]]
"""The class that reads each `units` of each version."""

KINDS: Kinds = {
    ("words", _VERSION): WordTokenizer,
    ("pieces", _VERSION): SubwordTokenizer,
    ("shared", _VERSION): SubwordTokenizer,
}


def load_tokenizer(folder: Path, side: str, kinds: Kinds = KINDS) -> Tokenizer | None:
    """The tokenizer that `save` wrote, or None if `folder` holds none for this side."""
    path = folder / f"{side}_vocabulary.json"
    if not path.exists():
        return None
    vocabulary, fields = Vocabulary.load(path), read_json(path)
    version, units, lowercase = map(fields.get, ("codec_version", "units", "lowercase"))
    check_version(path, version, _VERSION, "tokenizer")
    if (units, version) not in list(kinds) or type(lowercase) is not bool:
        raise InputError(f"{path} is not the vocabulary of a translation run. {_RESTORE}")
    if units == "words":
        return kinds[units, version](vocabulary, lowercase)
    model_path = folder / f"{side}.model"
    try:
        model = model_path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {model_path}: {error.strerror}. {_RESTORE}") from None
    if hashlib.sha256(model).hexdigest() != fields.get("model_sha256"):
        raise InputError(f"{model_path} is damaged, or belongs to another run. {_RESTORE}")
    return kinds[units, version](model, lowercase, side if units == "shared" else "")
