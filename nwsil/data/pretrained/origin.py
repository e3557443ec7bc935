"""What a run keeps of the model that it started from: everything but the weights."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers

from nwsil import limits
from nwsil.data.io.files import check_version, digest_of, read_json, write_json
from nwsil.data.io.storage import write_atomically
from nwsil.data.pairs.corpus import Example
from nwsil.data.pretrained.adapter import Adapter
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.prompts import Prompt, make_prompt
from nwsil.data.pretrained.sides import (
    FORMAT_VERSION,
    AnswerTokenizer,
    Frame,
    PromptTokenizer,
    two_sides,
    writing,
)
from nwsil.data.pretrained.specials import control_tokens
from nwsil.data.pretrained.tokenizer import named_tokens
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, intact

FILE, _TOKENIZER = "pretrained.json", "tokenizer.json"

Sides = tuple[PromptTokenizer, AnswerTokenizer]


def new_sides(
    files: ModelFiles,
    config: dict[str, Any],
    library: tokenizers.Tokenizer,
    vocabulary: Vocabulary,
    setting: str,
    template: str,
    examples: Sequence[Example],
) -> Sides:
    """For the `setting` of `model.prompt`, the model's own `template`, and the training data."""
    ends = [vocabulary.words[token] for token in vocabulary.special.eos]
    has_encoder = config["model_type"] in ("t5", "mt5")
    own = Prompt(template, named_tokens(files), ends[0])
    frame = Frame(
        make_prompt(setting, own, ends, library, examples, has_encoder),
        control_tokens(library, vocabulary.special, template),
        has_encoder,
        config.get("max_position_embeddings") or config.get("n_positions") or limits.CONTEXT,
    )
    return two_sides(library, writing(vocabulary, library, frame, examples), frame)


def stored_sides(library: tokenizers.Tokenizer, vocabulary: Vocabulary, fields: dict) -> Sides:
    frame = Frame(**fields["frame"] | {"prompt": Prompt(**fields["frame"]["prompt"])})
    return two_sides(library, vocabulary, frame)


@dataclass(frozen=True, eq=False)
class Origin:
    """`config` is the model's `config.json`, and `tied` whether its two tables are one.

    `sha256` is that of the weights. It is empty, and `tied` and `dtype` unknown, until they have
    been read. `files` are the base's, if the run started from an `adapter`.
    """

    files: ModelFiles
    config: dict[str, Any]
    source: PromptTokenizer
    target: AnswerTokenizer
    sha256: str = ""
    tied: bool = True
    dtype: str = "float32"
    adapter: Adapter | None = None

    @classmethod
    def load(cls, folder: Path, sides: Callable[..., Sides] = stored_sides) -> "Origin":
        for name in (FILE, _TOKENIZER):
            if not (folder / name).exists():
                raise InputError(f"{folder} has no {name}. Copy the run's whole folder.")
        fields, stored = read_json(folder / FILE), (folder / _TOKENIZER).read_bytes()
        with intact(folder):
            check_version(folder / FILE, fields["format_version"], FORMAT_VERSION)
            if hashlib.sha256(stored).hexdigest() != fields["tokenizer_sha256"]:
                raise InputError(f"{folder / _TOKENIZER} is damaged, or another run's. Restore it.")
            library = tokenizers.Tokenizer.from_buffer(stored)
            both = sides(library, Vocabulary.load(folder / "vocabulary.json"), fields)
            files = ModelFiles(fields["name"], fields["revision"])
            config = fields["config"]
            dtype = fields.get("dtype") or config.get("dtype") or config.get("torch_dtype")
            adapter = Adapter.load(fields["adapter"]) if "adapter" in fields else None
            weights = fields["sha256"], fields["tied"], dtype or "float32"
            return cls(files, config, *both, *weights, adapter)

    def save(self, folder: Path) -> None:
        write_atomically(folder / _TOKENIZER, stored := self.target.library.to_str().encode())
        fields = self.source.stored() | {"name": self.files.name, "revision": self.files.revision}
        fields |= {"sha256": self.sha256, "tied": self.tied, "dtype": self.dtype}
        fields |= {"adapter": self.adapter.stored()} if self.adapter else {}
        fields |= {"tokenizer_sha256": hashlib.sha256(stored).hexdigest(), "config": self.config}
        write_json(folder / FILE, fields)

    def writing(self, examples: Sequence[Example]) -> "Origin":
        """Free to write the markers of these references too."""
        library, frame = self.target.library, self.target.frame
        vocabulary = writing(self.target.vocabulary, library, frame, examples)
        source, target = two_sides(library, vocabulary, frame)
        return replace(self, source=source, target=target)

    @cached_property
    def digest(self) -> str:
        adapter = [self.adapter.sha256] if self.adapter else []
        return digest_of([self.sha256, self.config, self.source.digest(), *adapter])

    @property
    def tokenizer_files(self) -> ModelFiles:
        return with_tokenizer_of(self.adapter, self.files)

    def unchanged_files(self) -> ModelFiles:
        """The weights, if they are those that the run began with."""
        return unchanged(self.files, self.sha256)


def with_tokenizer_of(adapter: Adapter | None, base: ModelFiles) -> ModelFiles:
    """An adapter may bring its own tokenizer and chat template."""
    return replace(base, overlay=adapter.files) if adapter else base


def unchanged(files: ModelFiles, sha256: str) -> ModelFiles:
    name, cure = files.name, f"Restore them, or put their new place in the run's {FILE}."
    if not (files.revision or Path(name).is_dir()):
        raise InputError(f"This run needs the weights in {name}, which is gone. {cure}")
    if files.checksum != sha256:
        raise InputError(f"The weights of {name} have changed since this run began. {cure}")
    return files
