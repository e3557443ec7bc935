"""Pairing outputs with their references. Nothing is dropped or guessed."""

import collections
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nwsil.data.captions.records import has_word
from nwsil.data.outputs.inputs import inputs_of, with_inputs
from nwsil.data.outputs.pairing import in_order, paired
from nwsil.data.outputs.texts import Entry, Texts
from nwsil.data.records.names import listed, role_of
from nwsil.data.tokenizers.moses import joined_fragments
from nwsil.errors import InputError, logger
from nwsil.limits import check_references

_EXAMPLES = 3


class Aligned(NamedTuple):
    """Parallel lists. Every item has equally many outputs, and at least one reference.

    `inputs` are what the outputs were written from, or empty unless every item has one.
    """

    ids: list[str]
    outputs: list[list[str]]
    references: list[list[str]]
    inputs: Sequence[str] = ()


def align(
    outputs: Sequence[Texts],
    references: Sequence[Texts],
    subset: bool = False,
    by_position: bool = False,
) -> Aligned:
    """Each source adds to every item's texts.

    `subset` allows references without an output, and `by_position` ignores all ids.
    """
    references = list(map(with_inputs, references))
    if by_position:
        outputs = [in_order(texts, merges=False) for texts in outputs]
        references = [in_order(texts, merges=True) for texts in references]
    pairs = [paired(texts, references) for texts in outputs]
    outputs, references = [texts for texts, _ in pairs], pairs[0][1]
    if len(references) == 1 and references[0].form == "lines" and references[0].lined:
        references = [_in_groups(references[0], outputs[0])]
    truths, names = reference_groups(references), _names(references)
    discarded = set().union(*(texts.discarded for texts in references)) - truths.keys()
    found = []
    for texts in outputs:
        if gone := [entry.id for entry in texts.entries if entry.id in discarded]:
            logger.warning("Left out %s, as all their references are rejected.", examples(gone))
            texts = texts._replace(entries=[x for x in texts.entries if x.id not in discarded])
        if texts.lined:
            texts = _fitted(texts, len(truths), names)
        found.append(_by_id(texts, merge=False))
        # Line n is the id n only where it is the nth id too, as in a run's own outputs.
        if texts.lined != references[0].lined and list(found[-1]) != list(truths):
            raise InputError(
                f"{texts.source} has {len(found[-1]):,} items and {names} has {len(truths):,}. "
                "Only one of them has ids. Give both ids, or if their order is the same add "
                "--by-position."
            )
        _refuse_word_lists(texts, truths)
        extra = [name for name in found[-1] if name not in truths]
        if subset and len(found) == 1 and not extra and found[0]:
            truths = {name: group for name, group in truths.items() if name in found[0]}
        missing = [name for name in truths if name not in found[-1]]
        if missing or extra:
            raise _mismatch(texts, names, missing, extra)
    groups = [[text for one in found for text in one[name] or [""]] for name in truths]
    check_references(len(groups[0]), f"{_names(outputs)}: an item")
    for name, group in zip(truths, groups, strict=True):
        if len(group) != len(groups[0]):
            raise InputError(
                f"{_names(outputs)}: item {name} has {len(group)} outputs, but item "
                f"{next(iter(truths))} has {len(groups[0])}. Give all items equally many."
            )
    sides = _whole_words(groups, _names(outputs)), _whole_words(list(truths.values()), names)
    return Aligned(list(truths), *sides, inputs_of(references[0], truths))


def refuse_references_as_outputs(outputs: Texts, references: Sequence[Texts]) -> None:
    """A copy of the references' table, with the outputs in a new column of an unknown name."""
    truths = references[0]
    if outputs.columns != truths.columns or not (outputs.entries and truths.entries):
        return
    known = {text for entry in truths.entries for text in entry.texts}
    ties = truths.entries if outputs.source != truths.source else []
    shared = {x for entry in ties for x in (entry.id, *entry.record.values()) if isinstance(x, str)}
    fields = outputs.entries[0].record.items()
    others = [
        x for x, one in fields if isinstance(one, str) and not role_of(x) and one not in shared
    ]
    if others and all(text in known for entry in outputs.entries for text in entry.texts):
        raise InputError(
            f"{outputs.source}: {listed(outputs.columns)} holds the references themselves, and the "
            f"outputs may be in {listed(others)}. Name their column with --hypothesis-column."
        )


def reference_groups(references: Sequence[Texts]) -> dict[str, list[str]]:
    """By id. A reference without a word is left out, so a file may leave some lines blank."""
    if len({texts.lined for texts in references}) > 1:
        raise InputError(f"Of {_names(references)}, some have ids and some not. Use one kind.")
    if references[0].lined:
        longest = max(references, key=_filled)
        references = [_fitted(texts, _filled(longest), longest.source) for texts in references]
    groups: dict[str, list[str]] = collections.defaultdict(list)
    for texts in references:
        for name, given in _by_id(texts, merge=True).items():
            groups[name] += filter(has_word, given)
    for name, group in groups.items():
        check_references(len(group), f"{_names(references)}: item {name}")
    if not groups:
        raise InputError(f"{_names(references)} has no references. Add some.")
    if blank := [name for name, group in groups.items() if not group]:
        noun = "line" if references[0].lined else "id"
        raise InputError(
            f"{_names(references)} has no words for {examples(blank, noun)}. "
            "Give each item a reference, or remove the item."
        )
    return dict(groups)


def examples(ids: Collection[str], noun: str = "id") -> str:
    """
    >>> examples(list("abcde"))
    '5 id(s): a, b, c, ...'
    """
    shown = [name[:40] for name in list(ids)[:_EXAMPLES]] + ["..."] * (len(ids) > _EXAMPLES)
    return f"{len(ids):,} {noun}(s): {', '.join(shown)}"


def _whole_words(groups: list[list[str]], source: str) -> list[list[str]]:
    whole = [list(map(joined_fragments, group)) for group in groups]
    if whole != groups:
        logger.info("Joined the fragments that %s marks with @@.", source)
    return whole


def _by_id(texts: Texts, *, merge: bool) -> dict[str, list[str]]:
    """With `merge`, an id may have an entry for each of its texts, as in COCO's annotations."""
    groups: dict[str, list[str]] = {}
    closed, repeated = set(), {}
    for name, given, whole, *_ in texts.entries:
        if name in groups and (whole or name in closed or not merge):
            repeated[name] = True
        groups.setdefault(name, []).extend(given)
        if whole:
            closed.add(name)
    if repeated:
        raise InputError(
            f"{texts.source} repeats {examples(repeated)}. Give each id once, with a list if it "
            "has several captions."
        )
    return groups


def _in_groups(references: Texts, outputs: Texts) -> Texts:
    """As in e2e-metrics, blank lines may part the items' references, if the outputs fit that."""
    runs = itertools.groupby(references.entries, lambda entry: bool(entry.texts[0].strip()))
    groups = [[entry.texts[0] for entry in run] for filled, run in runs if filled]
    count = _filled(outputs) if outputs.lined else len(outputs.entries)
    if len(groups) < 2 or count >= _filled(references):
        return references
    if not count <= len(groups) <= len(outputs.entries):
        raise InputError(
            f"{references.source} has {len(groups):,} groups between blank lines, but "
            f"{outputs.source} has {count:,} outputs. Give each group one output."
        )
    entries = [Entry(str(number), group, True) for number, group in enumerate(groups, 1)]
    return references._replace(entries=entries)


def _filled(texts: Texts) -> int:
    """The number of lines, without blank ones at the end."""
    return max(
        (int(name) for name, given, *_ in texts.entries if "".join(given).strip()), default=0
    )


def _fitted(texts: Texts, count: int, other: str) -> Texts:
    """Blank lines at the end are empty texts up to `count`, and an editor's leftovers after it."""
    if not _filled(texts) <= count <= len(texts.entries):
        raise InputError(
            f"{texts.source} has {_filled(texts):,} lines, but {other} has {count:,} items. They "
            "must match line by line: keep each caption on one line, and a blank line for an "
            "empty one."
        )
    return texts._replace(entries=texts.entries[:count])


def _refuse_word_lists(texts: Texts, truths: Mapping[str, list[str]]) -> None:
    """Refuses a list of words in place of a text, which would be read as many outputs."""
    if (
        any(len(entry.texts) > 1 for entry in texts.entries)
        and not any(" " in text for entry in texts.entries for text in entry.texts)
        and any(" " in text for group in truths.values() for text in group)
    ):
        raise InputError(f"{texts.source} holds lists of words. Join each sentence's with spaces.")


def _mismatch(texts: Texts, references: str, missing: list[str], extra: list[str]) -> InputError:
    faults = [f"it lacks {examples(missing)}"] * bool(missing)
    faults += [f"it has no references for {examples(extra)}"] * bool(extra)
    cure = "Check that both are of the same split."
    if not extra:
        cure = "Add the outputs, or score the rest alone with --subset."
    return InputError(f"{texts.source} does not match {references}: {'; '.join(faults)}. {cure}")


def _names(sources: Sequence[Texts]) -> str:
    return ", ".join(texts.source for texts in sources)
