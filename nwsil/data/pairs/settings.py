"""The section `data` of the two tasks on pairs. docs/configuration.md describes each field."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nwsil import limits
from nwsil.data.io.location import SPLITS
from nwsil.data.records.columns import Columns
from nwsil.errors import InputError
from nwsil.schema import added, bounded

Units = Literal["words", "pieces", "shared"]


@dataclass(frozen=True)
class TranslationDataSettings:
    """A size or a limit of 0 is chosen from the data."""

    # A translator drops pairs whose source is too long, as the end of the target would be invented.
    translates: ClassVar[bool] = True

    name: str = "multi30k"  # the set's folder under $NWSIL_DATA, when `dir` is empty
    dir: str = ""  # a folder or a file; "demo" is the built-in set
    tfds: str = ""  # a TFDS set; `dir` is then TFDS's data_dir
    loader: str = ""
    source: str = "de"
    target: str = "en"
    units: Units = "pieces"
    source_size: int = bounded(8000, at_least=0)  # subwords, or the most words
    target_size: int = bounded(8000, at_least=0)
    min_count: int = bounded(1, at_least=1)  # words only
    lowercase: bool = False
    max_source_length: int = bounded(0, at_least=0)  # with EOS
    max_eval_sentences: int = bounded(0, at_least=0)
    train: str = added("")
    val: str = added("")
    test: str = added("")
    separator: str = added("")
    swap_names: float = added(0.0, at_least=0, at_most=1)

    def __post_init__(self) -> None:
        if self.source and self.source == self.target:
            raise InputError(f"{{}}source and {{}}target are both {self.source!r}. Change one.")
        if self.max_source_length == 1:
            raise InputError("{}max_source_length is 1, which EOS alone fills. Raise it.")
        if self.swap_names and self.units != "shared":
            raise InputError("Only {}units=shared can spell any name. Set it, or {}swap_names=0.")

    @property
    def columns(self) -> Columns:
        return Columns(self.source, self.target, self.separator)

    @property
    def split_names(self) -> dict[str, str]:
        return {split: name for split in SPLITS if (name := getattr(self, split))}

    @property
    def language(self) -> str:
        """Of the references, if the config says."""
        return self.target if self.translates else ""

    @property
    def eval_source_length(self) -> int:
        """The most tokens of a source that is decoded."""
        return limits.TOKENS


@dataclass(frozen=True)
class TextToTextDataSettings(TranslationDataSettings):
    translates = False

    name: str = ""
    source: str = ""
    target: str = ""
    units: Units = "shared"
    source_size: int = bounded(0, at_least=0)
    target_size: int = bounded(0, at_least=0)
    max_source_length: int = bounded(0, at_least=0, at_most=limits.TOKENS)
    test_source_length: int = added(0, at_least=0, at_most=limits.TOKENS)
    swap_names: float = bounded(0.2, at_least=0, at_most=1)

    @property
    def eval_source_length(self) -> int:
        return self.test_source_length or 2 * self.max_source_length
