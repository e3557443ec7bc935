"""Runs of format version 1, which made every text one line. All that they need is here.

Such a run writes the same text as before, and resumes with its old flattening, limits, cut and
validation. A run that only starts from one, by `init_from`, keeps its cut, so that no test input
is one that it has trained on.
"""

import dataclasses
import hashlib
import itertools
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from nwsil import limits
from nwsil.data.io.location import SPLITS
from nwsil.data.pairs.corpus import Corpus, Example
from nwsil.data.pairs.find import Reading
from nwsil.data.pretrained.origin import Origin, Sides, new_sides, stored_sides
from nwsil.data.pretrained.prompts import Prompt, own_template
from nwsil.data.pretrained.sides import AnswerTokenizer, Frame, PromptTokenizer
from nwsil.data.pretrained.specials import GuardedEncoder, special_spellings
from nwsil.data.records.chats import Chat
from nwsil.data.records.columns import Row
from nwsil.data.records.splits import Cut, cut_missing
from nwsil.data.sentences.corpus import SENTENCE_SHARES, cut_sentences
from nwsil.data.tokenizers.moses import unescaped
from nwsil.data.tokenizers.reversible import (
    BEFORE_VALUE,
    BOUNDARY,
    KINDS,
    Encoded,
    SubwordTokenizer,
    Tokenizer,
    WordTokenizer,
    load_tokenizer,
)
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, logger
from nwsil.runs.manifest import FORMAT_VERSION, read_manifest

_OLD_CUT = "has_version_1_cut"  # In the manifest of a later run.
_OTHER_CAUSES = "lost or joined rows, left a column out, or took a run's own files for data"


@dataclass(frozen=True)
class Past:
    """The stored run whose parameters a run goes on from: itself, or that of `init_from`.

    Attributes:
      folder: None for a new run.
      is_version_1: whether this very run is of that version.
      has_old_cut: whether its missing splits are cut as in that version.
      causes: what the old reader got wrong in the rows that have been read.
    """

    folder: Path | None = None
    is_version_1: bool = False
    has_old_cut: bool = False
    causes: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, folder: Path | None, *, resumes: bool) -> "Past":
        manifest = read_manifest(folder) if folder else {}
        is_old = manifest.get("format_version") == 1
        return cls(folder, is_old and resumes, is_old or _OLD_CUT in manifest)

    @property
    def manifest_fields(self) -> dict[str, Any]:
        if self.is_version_1:
            return {"format_version": 1}
        return {"format_version": FORMAT_VERSION} | ({_OLD_CUT: True} if self.has_old_cut else {})

    def misreading(self) -> str:
        """Why a run's data seems changed though its files are not, with the cure."""
        if not self.is_version_1:
            return ""
        flags = shlex.join([f"--workdir={self.folder}-again", f"--config.init_from={self.folder}"])
        return (
            f"{self.folder} cannot resume. The nwsil that began it misread its data: it "
            f"{' and '.join(sorted(self.causes)) or _OTHER_CAUSES}. To train on from its "
            f"parameters with the data read rightly, add to your command: {flags}"
        )


def with_old_limits(run: Any, past: Past) -> Any:
    """The settings of a run, with what it recorded in the fields that now follow the data."""
    if not (past.folder and past.is_version_1):
        return run
    recorded = read_manifest(past.folder)["config"]

    def filled(settings: Any, values: Mapping[str, Any], *names: str) -> Any:
        open_names = (x for x in names if x in values and getattr(settings, x, None) == 0)
        return replace(settings, **{name: values[name] for name in open_names})

    data = filled(run.data, recorded.get("data", {}), "max_source_length")
    if (recorded["data"].get("max_eval_sentences"), getattr(data, "max_eval_sentences", 0)) == (
        32,
        100,
    ):
        data = replace(data, max_eval_sentences=32)  # As `:quick` had it for pretrained models.
    return replace(filled(run, recorded, "max_length", "buckets"), data=data)


def validation_decode(run: Any, past: Past) -> Any:
    """Version 1 validated greedily, or by plain sampling, and never a phase's start."""
    if past.is_version_1 and run.task not in ("text", "synthetic"):
        return type(run.decode)(batch_size=run.decode.batch_size)
    return run.validation_decode


def any_pair(source: str, reference: str) -> bool:
    """Version 1 swapped names in every kind of text."""
    return True


def flattened(text: str) -> str:
    """
    >>> flattened(" we &apos;re \\n here . ")
    "we 're here ."
    """
    return " ".join(unicodedata.normalize("NFC", unescaped(text)).split())


def pair_reading(past: Past) -> Reading:
    cut = partial(cut_missing, key=flattened) if past.has_old_cut else cut_missing
    if past.is_version_1:
        return Reading(partial(_flat_row, past.causes), cut, _old_corpus, keeps_unanswered=False)
    return Reading(cut=cut)


def caption_cut(past: Past) -> Cut:
    def cut(splits: Mapping[str, Sequence[Any]], text: Callable, name: str) -> tuple[dict, str]:
        found, notice = cut_missing(splits, text, name, key=ascii)
        if notice:
            found["train"].sort(key=lambda x: hashlib.sha256(ascii(text(x)).encode()).digest())
        return found, notice

    return cut if past.has_old_cut else cut_missing


def sentence_cut(past: Past) -> Cut:
    def cut(splits: Mapping[str, Sequence[Any]], text: Callable, name: str) -> tuple[dict, str]:
        train = splits["train"]
        rows, parts = np.random.RandomState(0).permutation(len(train)), {}
        for split in (split for split in ("test", "val") if not splits.get(split)):
            share, most = SENTENCE_SHARES[split]
            parts[split], rows = np.split(rows, [min(max(int(share * len(train)), 1), most)])
        parts["train"] = rows
        return {**splits, **{x: [train[row] for row in np.sort(parts[x])] for x in parts}}, ""

    return cut if past.has_old_cut else cut_sentences


def load_tokenizers(folder: Path, *, upgraded: bool = False) -> tuple[Tokenizer, Tokenizer]:
    """Of any version. Those that have bytes can be `upgraded`, to keep text as it is written."""
    kinds = {**KINDS, ("words", 1): _FlatWords, ("pieces", 1): _FlatSubwords}
    kinds["shared", 2] = _upgraded_subwords if upgraded else _FlatSubwords
    source, target = (load_tokenizer(folder, side, kinds) for side in ("source", "target"))
    if not (source and target):
        name = f"{'target' if source else 'source'}_vocabulary.json"
        raise InputError(f"{folder} has no {name}. Copy the run's whole folder.")
    if upgraded and not target.is_exact:
        logger.warning(
            "The tokenizers of %s have no line breaks, so each text is one line.", folder
        )
    return source, target


def load_origin(folder: Path) -> Origin:
    """Of any version."""

    def sides(library: tokenizers.Tokenizer, vocabulary: Vocabulary, fields: dict) -> Sides:
        if fields["format_version"] > 1:
            return stored_sides(library, vocabulary, fields)
        prompt = Prompt(fields["prompt"]["chat_template"], {}, "")
        frame = Frame(prompt, (), vocabulary.special.bos is not None, limits.TOKENS)
        arguments = library, vocabulary, frame, GuardedEncoder(library, ())
        source = _FlatPrompts(*arguments)
        source.around = fields["prompt"]
        return source, _FlatAnswers(*arguments)

    return Origin.load(folder, sides)


def upgraded_origin(origin: Origin, setting: str, examples: Sequence[Example]) -> Origin:
    """With the same prompt, unless the data is chats, and with text kept as it is written."""
    if origin.target.is_exact:
        return origin
    is_chat = setting.lower() == "chat"
    template = origin.source.frame.prompt.template if is_chat else ""
    if is_chat or any(isinstance(example.source, Chat) for example in examples):
        template = own_template(origin.files) or template
    old = origin.files, origin.config, origin.target.library, origin.target.vocabulary
    source, target = new_sides(*old, setting, template, examples)
    return replace(origin, source=source, target=target)


def _flat_row(causes: set[str], row: Row) -> Row:
    texts = [row.source, *row.references]
    signs = {
        "ignored the splits that the file names": bool(row.split),
        "did not read chats, system messages or histories": isinstance(row.source, Chat),
        "took rows of zeros for blank": set(texts) <= {"0", "0.0", "False"},
        "joined rows at stray quotes": ".tsv" in row.where and row.source.count('"') % 2 == 1,
        "split a text that spells a list into references, as data.separator=list does": any(
            re.match(r"""\s*\[\s*['"]""", text) for text in row.references
        ),
    }
    causes.update(cause for cause, is_seen in signs.items() if is_seen)
    source, *references = map(flattened, texts)
    return row._replace(source=source, references=references)


def _old_corpus(corpus: Corpus) -> Corpus:
    """Parallel text stays as it is read, and TFDS's missing splits are the end of its training."""
    places = {}
    if corpus.missing:
        end = sum(1 for _ in corpus.examples("train"))
        size = min(max(end // 10, 1), 2000)
        for split in reversed(corpus.missing):
            places[split], end = (end - size, end), end - size
        places["train"] = 0, end

    def examples(split: str) -> Iterator[Example]:
        found = corpus.examples("train" if split in places else split)
        found = itertools.islice(found, *places[split]) if split in places else found
        if split == SPLITS[0]:
            return found
        return (
            Example(flattened(source), [flattened(limits.shortened(x)) for x in references])
            for source, references in found
        )

    return dataclasses.replace(corpus, examples=examples, stamp=f"{corpus.stamp} 1", missing=())


class _FlatWords(WordTokenizer):
    version, is_exact = 1, False

    def _normalized(self, text: str) -> str:
        return super()._normalized(flattened(text))


class _FlatSubwords(SubwordTokenizer):
    is_exact = False

    def __init__(self, model: bytes, lowercase: bool, side: str) -> None:
        super().__init__(model, lowercase, side)
        self.version = 2 if side else 1

    def _given(self, text: str) -> str:
        text = self._normalized(flattened(text))
        return BEFORE_VALUE.sub(" ", text) if self.side == "source" else text

    def _join(self, tokens: Iterable[str]) -> str:
        subwords = list(tokens)
        if self.side and "<0x" in "".join(subwords):
            return _one_line(self._processor.decode_pieces(subwords))
        return " ".join("".join(subwords).replace(BOUNDARY, " ").split())


def _upgraded_subwords(model: bytes, lowercase: bool, side: str) -> Tokenizer:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(model)
    proto.normalizer_spec.add_dummy_prefix = False
    proto.normalizer_spec.remove_extra_whitespaces = False
    return SubwordTokenizer(proto.SerializeToString(), lowercase, side)


class _FlatAnswers(AnswerTokenizer):
    """Text that spells a special token gets a space in it."""

    is_exact = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        spellings = special_spellings(self.library).values()
        starts = [f"{re.escape(x[0])}(?={re.escape(x[1:])})" for x in spellings]
        self._special, self.shared_context = re.compile("|".join(starts) or "(?!)"), 0

    def tokens(self, text: str) -> list[str]:
        return self._encoded([self._normalized(text)])[0].tokens

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._encoded(map(self._normalized, texts))]

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        return _one_line(Tokenizer.decode(self, ids, words))

    def _encoded(self, texts: Iterable[str]) -> list[tokenizers.Encoding]:
        return self.library.encode_batch(list(texts), add_special_tokens=False)

    def _normalized(self, text: str) -> str:
        return self._special.sub(r"\g<0> ", flattened(text))

    def _description(self) -> dict[str, Any]:
        whole = super()._description()
        return {name: whole[name] for name in ("tokenizer", "special")}


class _FlatPrompts(_FlatAnswers, PromptTokenizer):
    """A prompt is the text `around` its source, and is tokenised apart from its answer."""

    around: dict[str, str]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._encoded(map(self._prompted, texts))]

    def sources(self, texts: Sequence[str], limit: int) -> tuple[list[list[int]], list[bool]]:
        prompts, rows, cut = list(map(self._prompted, texts)), [], []
        for prompt, encoding in zip(prompts, self._encoded(prompts), strict=True):
            ids, surplus = encoding.ids, len(encoding) - limit
            cut.append(surplus > 0)
            if surplus > 0:
                first, last = len(self.around["before"]), len(prompt) - len(self.around["after"])
                inside = [
                    n for n, (a, b) in enumerate(encoding.offsets) if first <= a and b <= last
                ]
                del ids[inside[-surplus] : inside[-1] + 1]
            rows.append(ids)
        return rows, cut

    def pairs(self, examples: Sequence[Example], target: Tokenizer, limit: int) -> list[Encoded]:
        return Tokenizer.pairs(self, examples, target, limit)

    def decode(self, ids: Iterable[int], words: Sequence[str] = ()) -> str:
        frame = self._encoded([self.around["before"], self.around["after"]])
        rows = list(map(int, ids)), *(found.ids for found in frame)
        text, before, after = (" ".join(self.library.decode(row).split()) for row in rows)
        return text.removeprefix(before).removesuffix(after).strip()

    def stored(self) -> dict[str, Any]:
        return {"format_version": 1, "prompt": self.around}

    def _prompted(self, text: str) -> str:
        return self.around["before"] + self._normalized(text) + self.around["after"]

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"prompt": [self.around["before"], self.around["after"]]}


def _one_line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())
