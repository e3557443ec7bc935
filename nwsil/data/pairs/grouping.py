"""From a table's rows to a corpus: splits, a chat's turns, and one input for each source."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nwsil import limits
from nwsil.data.io.location import SPLITS
from nwsil.data.pairs.corpus import Corpus, Example
from nwsil.data.records.chats import Chat, plain_messages
from nwsil.data.records.columns import Row
from nwsil.data.records.splits import Cut, input_key, split_of
from nwsil.errors import InputError, logger


def in_splits(
    files: Mapping[str, Sequence[Row]], named: Mapping[str, str], parts: Mapping[str, slice]
) -> dict[str, list[Row]]:
    """A row's own split decides, and else its file's.

    `named` has the config's names for splits, and `parts` which of their inputs some of them keep.
    """
    splits: dict[str, list[Row]] = {split: [] for split in SPLITS}
    for split, rows in files.items():
        # The user may train on a file that calls all its rows test.
        overruled = split in named and len({row.split for row in rows}) == 1
        for row in rows:
            word = "" if overruled else row.split.lower()
            claiming = [x for x, name in named.items() if name.lower() == word]
            for own in claiming or [split_of(word, row.where) if word else split]:
                splits[own].append(row)
    for split, name in named.items():
        if not splits[split] and split not in files:
            raise InputError(f"config.data.{split} is {name!r}, but no file or row has that name.")
    for split, part in parts.items():
        # By input, so that no input's references land on both sides.
        inputs = list(dict.fromkeys(input_key(row.source) for row in splits[split]))
        if not (kept := set(inputs[part])):
            raise InputError(
                f"config.data.{split} takes none of the {len(inputs):,} inputs of {named[split]}. "
                "Correct the numbers in its brackets."
            )
        splits[split] = [row for row in splits[split] if input_key(row.source) in kept]
    return splits


def grouped_corpus(
    name: str, rows: Mapping[str, Sequence[Row]], cut: Cut, keeps_unanswered: bool = False
) -> Corpus:
    """Rows with the same source are one input. A split that has none is cut from training."""
    answered = {split: _answered(some, split, keeps_unanswered) for split, some in rows.items()}
    if not answered.get("train"):
        raise InputError(f"The train split of {name} has no rows with an answer. Add some.")
    whole, notice = cut(answered, _held_together_by(answered["train"]), name)
    splits = {split: _grouped(whole[split], split, keeps_unanswered) for split in SPLITS}
    logger.info("%s has %s inputs.", name, ", ".join(f"{len(splits[x]):,} {x}" for x in SPLITS))
    keys = {split: {input_key(one.source) for one in splits[split]} for split in SPLITS}
    for one, other in itertools.combinations(SPLITS, 2):
        if shared := len(keys[one] & keys[other]):
            logger.warning("Inputs in both the %s and %s splits: %s.", one, other, f"{shared:,}")
    columns = {split: _columns(whole[split]) for split in SPLITS}
    return dataclasses.replace(Corpus.of_splits(name, splits, notice), columns=columns)


def _columns(rows: Sequence[Row]) -> dict[str, Mapping[str, Any]]:
    """An input has those of its first row. Every input has every column, as in a table."""
    found: dict[str, Mapping[str, Any]] = {}
    absent = {name: None for row in rows for name in row.columns if name != "prompts"}
    differing = []
    for row in (row for row in rows if row.columns):
        own = absent | dict(row.columns)
        if repr(found.setdefault(row.source, own)) != repr(own) and not row.references:
            differing.append(row.where)
        for source, _ in _earlier_turns(row):
            prompts = {"prompts": plain_messages(source)} if "prompts" in own else {}
            found.setdefault(source, own | prompts)
    if differing:
        logger.warning(
            "%s row(s) repeat an earlier prompt with other columns, and rewards get only the "
            "earlier ones. The first is %s.",
            *(f"{len(differing):,}", differing[0]),
        )
    return found


def _earlier_turns(row: Row) -> list[tuple[Chat, str]]:
    return list(row.source.earlier_turns()) if isinstance(row.source, Chat) else []


def _answered(rows: Sequence[Row], split: str, keeps_unanswered: bool) -> list[Row]:
    if orphans := [row for row in rows if not row.source.strip()]:
        raise InputError(
            f"{orphans[0].where} has a reference but no source. Repeat the source in each of its "
            "rows, unmerging any merged cells, or delete the row."
        )
    if keeps_unanswered:
        return list(rows)
    if bare := [row.where for row in rows if not (row.references or _earlier_turns(row))]:
        logger.warning(
            "Skipped %s row(s) of the %s split that have no answer. The first is %s.",
            *(f"{len(bare):,}", split, bare[0]),
        )
    return [row for row in rows if row.references or _earlier_turns(row)]


def _held_together_by(rows: Sequence[Row]) -> Callable[[Row], str]:
    """Chats that open alike share their first input, so they stay in one split.

    But where most open alike, as with a greeting, that would leave nothing to cut.
    """

    def opening(row: Row) -> str:
        return turns[0][0] if (turns := _earlier_turns(row)) else row.source

    varied = 2 * len(set(map(opening, rows))) >= len({row.source for row in rows})
    return opening if varied else lambda row: row.source


def _grouped(rows: Sequence[Row], split: str, keeps_unanswered: bool) -> list[Example]:
    inputs: dict[str, list[str]] = {}
    for row in rows:
        if keeps_unanswered and not row.references:  # Its earlier turns are only its context.
            inputs.setdefault(row.source, [])
            continue
        for source, answer in _earlier_turns(row):
            if answer not in inputs.setdefault(source, []):  # Chats may share their first turns.
                inputs[source].append(answer)
        if row.references:
            inputs.setdefault(row.source, []).extend(row.references)
    if surplus := sum(len(references[limits.REFERENCES :]) for references in inputs.values()):
        logger.warning(
            "Dropped %s references of the %s split: an input keeps its first %d.",
            *(f"{surplus:,}", split, limits.REFERENCES),
        )
    return [Example(source, texts[: limits.REFERENCES]) for source, texts in inputs.items()]
