"""What a run keeps of the model that it started from: everything but the weights."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers

from nwsil.data.io.files import digest_of, read_versioned, write_json
from nwsil.data.io.storage import write_atomically
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.prompts import Prompt, make_prompt
from nwsil.data.pretrained.tokenizer import (
    PretrainedTokenizer,
    PromptTokenizer,
    added_text,
    read_tokenizer,
    vocabulary_of,
)
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, intact

FILE, _TOKENIZER, _FORMAT_VERSION = "pretrained.json", "tokenizer.json", 1


@dataclass(frozen=True, eq=False)
class Origin:
    """`config` is the model's `config.json`, and `tied` whether its two tables are one."""

    files: ModelFiles
    sha256: str
    config: dict[str, Any]
    tied: bool
    source: PromptTokenizer
    target: PretrainedTokenizer

    @classmethod
    def of(cls, files: ModelFiles, template: str, *, tied: bool, has_encoder: bool) -> "Origin":
        config, tokenizer = files.settings("config.json"), read_tokenizer(files)
        vocabulary = vocabulary_of(tokenizer, files, config["vocab_size"])
        end = vocabulary.words[vocabulary.special.eos[0]] * has_encoder
        prompt = make_prompt(template, files, added_text(tokenizer), end)
        return cls(files, files.checksum, config, tied, *_sides(tokenizer, vocabulary, prompt))

    @classmethod
    def load(cls, folder: Path) -> "Origin":
        for name in (FILE, _TOKENIZER):
            if not (folder / name).exists():
                raise InputError(f"{folder} has no {name}. Copy the run's whole folder.")
        fields = read_versioned(folder / FILE, _FORMAT_VERSION)
        stored, vocabulary = (folder / _TOKENIZER).read_bytes(), folder / "vocabulary.json"
        with intact(folder):
            if hashlib.sha256(stored).hexdigest() != fields["tokenizer_sha256"]:
                raise InputError(f"{folder / _TOKENIZER} is damaged, or another run's. Restore it.")
            tokenizer, prompt = tokenizers.Tokenizer.from_buffer(stored), Prompt(**fields["prompt"])
            sides = _sides(tokenizer, Vocabulary.load(vocabulary), prompt)
            files = ModelFiles(fields["name"], fields["revision"])
            return cls(files, fields["sha256"], fields["config"], fields["tied"], *sides)

    def save(self, folder: Path) -> None:
        write_atomically(folder / _TOKENIZER, stored := self.target.library.to_str().encode())
        fields = {"format_version": _FORMAT_VERSION, "name": self.files.name}
        fields |= {"revision": self.files.revision, "sha256": self.sha256, "tied": self.tied}
        fields |= {"tokenizer_sha256": hashlib.sha256(stored).hexdigest()}
        write_json(
            folder / FILE, fields | {"prompt": self.source.prompt._asdict(), "config": self.config}
        )

    @cached_property
    def digest(self) -> str:
        return digest_of([self.sha256, self.config, self.source.digest()])

    def unchanged_files(self) -> ModelFiles:
        """The weights, if they are those that the run began with."""
        name, cure = self.files.name, f"Restore them, or put their new place in the run's {FILE}."
        if not (self.files.revision or Path(name).is_dir()):
            raise InputError(f"This run needs the weights in {name}, which is gone. {cure}")
        if self.files.checksum != self.sha256:
            raise InputError(f"The weights of {name} have changed since this run began. {cure}")
        return self.files


def _sides(
    tokenizer: tokenizers.Tokenizer, vocabulary: Vocabulary, prompt: Prompt
) -> tuple[PromptTokenizer, PretrainedTokenizer]:
    return PromptTokenizer(tokenizer, vocabulary, prompt), PretrainedTokenizer(
        tokenizer, vocabulary
    )
