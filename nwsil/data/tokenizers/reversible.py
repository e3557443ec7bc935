"""Text to ids and back, by words or by SentencePiece's subwords."""

import abc
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nwsil.data.io.files import check_version, read_json
from nwsil.data.io.storage import write_atomically
from nwsil.data.tokenizers.treebank import UNKNOWN_TEXT
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS, Vocabulary
from nwsil.data.tokenizers.word_splitting import JOINER, clean, join_words, split_words
from nwsil.errors import InputError

_BOUNDARY = "\u2581"
# Each kind has the first version that reads it. Raise it when its files would give other ids.
_VERSIONS = {"words": 1, "pieces": 1, "shared": 2}
_BEFORE_VALUE = re.compile(r'(?<=[\[({=|>"])(?=\w)|(?<=[:;,])(?=[^\W\d])')
_RESTORE = "Restore it, or use a new workdir."


def normalize(text: str, lowercase: bool) -> str:
    """The form in which a tokenizer sees text."""
    return clean(text).lower() if lowercase else clean(text)


def with_spaced_values(source: str) -> str:
    """A subword holds the space before it, so only then does a value have the ids it has in text.

    >>> with_spaced_values("name[Red Fox], opens:noon, seats=1,200")
    'name[ Red Fox], opens: noon, seats= 1,200'
    """
    return _BEFORE_VALUE.sub(" ", source)


class Tokenizer(abc.ABC):
    """One language's way from raw text to ids, and from ids to text fit for scoring."""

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
        """The ids that a model reads, with EOS and at most `limit`; and which were cut to that."""
        encoded, ended = self.encode_all(texts), self.vocabulary.ended
        return [ended(ids[: limit - 1]) for ids in encoded], [len(x) >= limit for x in encoded]

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        """The text before the first EOS. An id without a word reads `UNKNOWN_TEXT`.

        `words` may give the vocabulary's words with further ones.
        """
        words, special = words or self.vocabulary.words, self.vocabulary.special
        return self._join(
            words[token] if 0 <= token < len(words) and token != special.unk else UNKNOWN_TEXT
            for token in self.vocabulary.before_eos(ids)
        )

    def spellings(self) -> list[str]:
        return [*SPECIAL_WORDS, *map(self.spelling, self.vocabulary.words[len(SPECIAL_WORDS) :])]

    def digest(self) -> str:
        """Equal for two tokenizers only if they give the same ids."""
        return hashlib.sha256(json.dumps(self._description()).encode()).hexdigest()

    def save(self, folder: Path, side: str) -> None:
        """Writes `{side}_vocabulary.json`, which `Vocabulary.load` reads too."""
        text = json.dumps(self._description(), indent=0) + "\n"
        write_atomically(folder / f"{side}_vocabulary.json", text)

    def _description(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "codec_version": _VERSIONS["words"],
            "units": "words",
            "lowercase": self.lowercase,
            "words": self.vocabulary.words,
        }


class WordTokenizer(Tokenizer):
    def tokens(self, text: str) -> list[str]:
        return split_words(normalize(text, self.lowercase))

    def spelling(self, token: str) -> str:
        return token.strip(JOINER)

    def _join(self, tokens: Iterable[str]) -> str:
        return join_words(tokens)


class SubwordTokenizer(Tokenizer):
    def __init__(self, model: bytes, lowercase: bool) -> None:
        import sentencepiece

        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        subwords = map(self._processor.id_to_piece, range(self._processor.get_piece_size()))
        super().__init__(Vocabulary(tuple(subwords)), lowercase)

    def tokens(self, text: str) -> list[str]:
        return self._processor.encode(self._normalized(text), out_type=str)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        # Given a list, SentencePiece works on every core.
        return self._processor.encode(list(map(self._normalized, texts)))

    def spelling(self, token: str) -> str:
        return token.replace(_BOUNDARY, "")

    def save(self, folder: Path, side: str) -> None:
        # The model first: it only counts once the vocabulary file, written atomically, names it.
        write_atomically(folder / f"{side}.model", self._model)
        super().save(folder, side)

    def _normalized(self, text: str) -> str:
        return normalize(text, self.lowercase)

    def _join(self, tokens: Iterable[str]) -> str:
        return " ".join("".join(tokens).replace(_BOUNDARY, " ").split())

    def _description(self) -> dict[str, Any]:
        checksum = hashlib.sha256(self._model).hexdigest()
        return super()._description() | {"units": "pieces", "model_sha256": checksum}


class SharedTokenizer(SubwordTokenizer):
    """One side of a vocabulary that both share, with bytes for characters that training lacked."""

    def __init__(self, model: bytes, lowercase: bool, side: str) -> None:
        super().__init__(model, lowercase)
        self._side = side

    def _normalized(self, text: str) -> str:
        text = super()._normalized(text)
        return with_spaced_values(text) if self._side == "source" else text

    def _join(self, tokens: Iterable[str]) -> str:
        subwords = list(tokens)
        if "<0x" not in (text := "".join(subwords)):
            return super()._join([text])
        return " ".join(self._processor.decode_pieces(subwords).replace("\0", " ").split())

    def _description(self) -> dict[str, Any]:
        shared = {"codec_version": _VERSIONS["shared"], "units": "shared", "side": self._side}
        return super()._description() | shared


def load_tokenizer(folder: Path, side: str) -> Tokenizer | None:
    """The tokenizer that `save` wrote, or None if `folder` holds none for this side."""
    path = folder / f"{side}_vocabulary.json"
    if not path.exists():
        return None
    vocabulary, fields = Vocabulary.load(path), read_json(path)
    version, units, lowercase = map(fields.get, ("codec_version", "units", "lowercase"))
    check_version(path, version, max(_VERSIONS.values()), "tokenizer")
    known = (units, version) in list(_VERSIONS.items())
    if not known or type(lowercase) is not bool:
        raise InputError(f"{path} is not the vocabulary of a translation run. {_RESTORE}")
    if units == "words":
        return WordTokenizer(vocabulary, lowercase)
    model_path = folder / f"{side}.model"
    try:
        model = model_path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {model_path}: {error.strerror}. {_RESTORE}") from None
    if hashlib.sha256(model).hexdigest() != fields.get("model_sha256"):
        raise InputError(f"{model_path} is damaged, or belongs to another run. {_RESTORE}")
    if units == "shared":
        return SharedTokenizer(model, lowercase, side)
    return SubwordTokenizer(model, lowercase)
