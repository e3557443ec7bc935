"""Text as every reader of pairs returns it: sources, each with its references."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Pair = tuple[str, str]


class Example(NamedTuple):
    """An input has no references only if a checker will judge its outputs."""

    source: str
    references: Sequence[str]

    @property
    def has_text(self) -> bool:
        return bool(self.source.strip()) and (
            not self.references or any(map(str.strip, self.references))
        )


@dataclasses.dataclass(frozen=True)
class Corpus:
    name: str
    examples: Callable[[str], Iterator[Example]]  # streams a split, any number of times
    stamp: str  # cheap to get, and changes whenever the training text may have
    notice: str = ""  # a sentence to print beside any score
    is_parallel: bool = False  # whether it is streamed, with an input for each pair
    missing: tuple[str, ...] = ()  # the splits that parallel text has still to cut
    # For a checker: by split and source, the other columns of that input's row.
    columns: Mapping[str, Mapping[str, Mapping[str, Any]]] = dataclasses.field(default_factory=dict)

    def keywords(self, split: str, example: Example) -> dict[str, Any]:
        """What a user's reward on text gets besides the completion."""
        own = self.columns.get(split, {}).get(example.source, {})
        return {"prompts": example.source, **own, "references": list(example.references)}

    @classmethod
    def of_pairs(
        cls, name: str, pairs: Callable[[str], Iterable[Pair]], stamp: str, missing: Iterable[str]
    ) -> "Corpus":
        """Every pair is an input of its own, so the text is never held whole."""

        def examples(split: str) -> Iterator[Example]:
            return (Example(source, (target,)) for source, target in pairs(split))

        return cls(name, examples, stamp, "", True, tuple(missing))

    @classmethod
    def of_splits(
        cls, name: str, splits: Mapping[str, Sequence[Example]], notice: str = ""
    ) -> "Corpus":
        stamp = hashlib.sha256()
        for example in splits["train"]:
            stamp.update(ascii(tuple(example)).encode())
        return cls(name, lambda split: iter(splits[split]), stamp.hexdigest(), notice)
