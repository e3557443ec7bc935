"""The pipeline that image and video captioners share: inputs as features, or as labels."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nwsil.data.captions.records import label_columns
from nwsil.data.images import regions
from nwsil.data.images.feature_files import bare_id, checked_regions, feature_ids, stream_regions
from nwsil.data.images.input_format import InputFormat
from nwsil.data.io.files import STANDARD_INPUT, read_versioned, write_json
from nwsil.data.outputs.alignment import examples
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.reversible import Tokenizer, load_tokenizer
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError, intact, logger
from nwsil.models.generator import Generator
from nwsil.models.source import Source
from nwsil.training.pipeline import LengthGroup, Pipeline, Prepared

_TOKENISATION = "tokenisation.json"


class CaptionPipeline(Pipeline):
    """`settings` are those of captioning or of video."""

    noun: str
    tokenizer: Tokenizer | None = None  # If it writes subwords, and not COCO's lower-case words.
    tokenisation = WordRules.COCO
    keeps_signs = True  # Of numbers. Version 1 of tokenisation.json dropped them.

    def __init__(self, settings: Any, vocabulary: Vocabulary, form: InputFormat) -> None:
        super().__init__(settings, vocabulary)
        self.form = form
        self.model = self._new_model()

    @classmethod
    def restore(cls, settings: Any, folder: Path) -> "CaptionPipeline":
        pipeline = cls._restored(settings, folder)
        pipeline.tokenisation = stored_tokenisation(folder)
        pipeline.keeps_signs = keeps_signs(folder)
        return pipeline

    @classmethod
    def _restored(cls, settings: Any, folder: Path) -> "CaptionPipeline":
        vocabulary = Vocabulary.load(folder / "vocabulary.json")
        pipeline = cls(settings, vocabulary, InputFormat.load(folder))
        if has_subwords(settings):
            pipeline.tokenizer = stored_subwords(folder)
        return pipeline

    def _new_model(self) -> Generator:
        return self.settings.model.build(
            vocabulary_size=len(self.vocabulary),
            source_tokens=len(self.form.labels) + 1,
            has_summary=self.form.has_summary,
        )

    def text(self, tokens: np.ndarray) -> str:
        if self.tokenizer:
            return self.tokenizer.decode(tokens)
        return self.tokenisation.joined(self.vocabulary.decode(tokens))

    def save(self, folder: Path) -> None:
        self.form.save(folder)
        version = 2 if self.keeps_signs else 1
        write_json(folder / _TOKENISATION, {"format_version": version, "name": self.tokenisation})
        self._save_model(folder)

    def _save_model(self, folder: Path) -> None:
        if self.tokenizer:
            self.tokenizer.save(folder, "target")
        self.settings.model.save(folder)

    def read(self, paths: Sequence[Path]) -> tuple[list[str], list[Any]]:
        found: dict[str, Any] = {}
        for path in paths:
            if path is not STANDARD_INPUT and not path.exists():
                raise InputError(f"{path} does not exist. Check the path.")
            for name, value in self._features(path) if _has_arrays(path) else self._read(path):
                if found.setdefault(name, value) is not value:
                    raise InputError(f"{path} repeats the id {name}. Give each {self.noun} once.")
        return list(found), list(found.values())

    def example(self) -> Prepared:
        return self.prepare([np.zeros(self.form.width) if self.form.width else []])

    def input_format(self) -> object:
        return self.form

    def _read(self, path: Path) -> Iterable[tuple[str, Any]]:
        raise NotImplementedError

    def _features(self, path: Path) -> Iterable[tuple[str, Any]]:
        if not self.form.width:
            raise InputError(f"{path} has features, but this run was trained on tags.")
        names = feature_ids(path)
        arrays = stream_regions(path, names, self.noun, self._most_regions)
        return zip(map(bare_id, names), arrays, strict=True)

    @property
    def _most_regions(self) -> int:
        """The most regions that a grid is averaged down to, or 0 for any number."""
        return getattr(self.settings.data, "max_regions", 0) * self.model.attends

    def _arrays(self, inputs: Iterable[Any], count: int) -> Iterator[np.ndarray]:
        names = [str(number) for number in range(1, count + 1)]
        given = ((one, "The inputs") for one in inputs)
        for array in checked_regions(given, names, self.noun, self._most_regions):
            if array.shape[1] != self.form.width:
                raise InputError(
                    f"These features have width {array.shape[1]}, but the run was trained on "
                    f"{self.form.width}. Extract them with the same model."
                )
            yield array

    def prepared(
        self, features: np.ndarray | regions.Regions, count: int = 0, width: int = 0
    ) -> Prepared:
        """The first `count` inputs, or all. Regions are padded to `width`, or to their most."""
        if isinstance(features, regions.Regions):
            lengths = features.images.lengths
            size, width = len(lengths), width or lengths.max()

            def inputs(rows: np.ndarray) -> Any:
                return Source(*features.padded(rows, width))
        else:
            size, inputs = len(features), features.__getitem__  # type: ignore[assignment]
        rows = np.arange(size)[: count or None]
        return Prepared([LengthGroup(rows, self.settings.max_length)], inputs)

    def _warn_of_new(self, labels: Iterable[str]) -> None:
        column_of = label_columns(self.form.labels)
        if new := sorted(label for label in set(labels) if column_of(label) is None):
            logger.warning(
                "The run has never seen, and so ignores, %s.",
                examples(new, "label"),
            )


def has_subwords(settings: Any) -> bool:
    return getattr(settings.data, "units", "words") != "words"


def stored_subwords(folder: Path) -> Tokenizer:
    if not (tokenizer := load_tokenizer(folder, "target")):
        raise InputError(
            f"{folder} has no tokenizer of subwords. Restore its target_vocabulary.json or, if it "
            "was trained on words, set config.data.units=words."
        )
    return tokenizer


def stored_tokenisation(folder: Path) -> WordRules:
    if not (path := folder / _TOKENISATION).exists():
        return WordRules.FIRST_RELEASE
    with intact(path):
        return WordRules(read_versioned(path, 2 if keeps_signs(folder) else 1)["name"])


def keeps_signs(folder: Path) -> bool:
    path = folder / _TOKENISATION
    with intact(path):
        return path.exists() and bool(read_versioned(path, 2))


def _has_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") or (
        path.is_dir() and any(path.glob("[!.]*.np[yz]"))
    )
