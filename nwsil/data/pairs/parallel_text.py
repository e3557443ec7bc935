"""Parallel text in two files of lines, streamed side by side."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nwsil.data.io.cache_entries import cached
from nwsil.data.io.digests import note_read
from nwsil.data.io.files import read_json, read_lines, write_json
from nwsil.data.io.location import SPLIT_NAMES, find_file, listing, name_of
from nwsil.data.pairs.corpus import Corpus, Example, Pair
from nwsil.data.records.splits import held_out_keys, input_key
from nwsil.data.tokenizers.moses import is_tokenised, restored
from nwsil.errors import InputError, logger

_STAMPED_BYTES = 1 << 20
_JUDGED_PAIRS = 1000  # They decide whether a side is tokenised.


def read_parallel_folder(folder: Path, source: str, target: str) -> Corpus:
    """The corpus in the files `{train,val,test}.{source,target}`, plain or gzipped."""
    try:
        found = {split: _find_pair(folder, split, source, target) for split in SPLIT_NAMES}
        paths = {split: pair for split, pair in found.items() if pair}
        stamp = stamp_files(paths["train"])
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
        ) from None
    missing = [split for split in found if split not in paths]
    return Corpus.of_pairs(name_of(folder), lambda x: read_pairs(*paths[x]), stamp, missing)


def completed(corpus: Corpus) -> Corpus:
    """Parallel text without the marks of Moses and subword-nmt, and with all its splits."""
    if not corpus.is_parallel:
        return corpus

    def examples(split: str) -> Iterator[Example]:
        first = list(itertools.islice(stream := corpus.examples(split), _JUDGED_PAIRS))
        sides = is_tokenised(x.source for x in first), is_tokenised(x.references[0] for x in first)
        for source, (target,) in itertools.chain(first, stream):
            yield Example(restored(source, sides[0]), (restored(target, sides[1]),))

    whole = dataclasses.replace(corpus, examples=examples)
    return _with_cut_splits(whole) if corpus.missing else whole


def _with_cut_splits(corpus: Corpus) -> Corpus:
    """Finding them takes two passes over the text, so they are cached."""

    def write(folder: Path) -> None:
        keys = (input_key(one.source) for one in corpus.examples("train") if one.has_text)
        split_of, notice = held_out_keys(keys, corpus.missing, corpus.name)
        pairs: dict[str, list[Example]] = {key: [] for key in split_of}
        for one in corpus.examples("train"):
            pairs.get(input_key(one.source), []).append(one)
        write_json(folder / "cut.json", {"split_of": split_of, "pairs": pairs, "notice": notice})

    def read(folder: Path) -> tuple[Any, ...]:
        fields = read_json(folder / "cut.json")
        return fields["split_of"], fields["pairs"], fields["notice"]

    split_of, pairs, notice = cached("cut", [corpus.stamp, corpus.missing], write, read)

    def examples(split: str) -> Iterator[Example]:
        if split in corpus.missing:
            return (Example(*x) for key in pairs if split_of[key] == split for x in pairs[key])
        stream = corpus.examples(split)
        return (x for x in stream if split != "train" or input_key(x.source) not in split_of)

    logger.info(notice)
    return Corpus(corpus.name, examples, f"{corpus.stamp} {corpus.missing}", notice, True)


def read_pairs(source: Path, target: Path) -> Iterator[Pair]:
    """Streams two files side by side. Unequal lengths are refused when the shorter one ends."""
    counts, last_text = [0, 0], [0, 0]
    for number, lines in enumerate(itertools.zip_longest(*map(read_lines, (source, target))), 1):
        for side, line in enumerate(lines):
            if line is not None:
                counts[side] = number
                if line and not line.isspace():
                    last_text[side] = number
        if counts[0] == counts[1]:
            yield lines[0], lines[1]
    # Blank lines that an editor left at the end are harmless if both texts end on the same line.
    if counts[0] != counts[1] and last_text[0] != last_text[1]:
        raise InputError(
            f"{source} has {counts[0]} lines, but {target} has {counts[1]}. Each line of one must "
            "translate the same line of the other: restore the missing lines."
        )


def stamp_files(paths: Iterable[Path]) -> str:
    """Tells a changed file from an unchanged one without reading all of it."""
    digest = hashlib.sha256()
    for path in paths:
        status = path.stat()
        facts = os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        digest.update(ascii(facts).encode())
        # A small file can be written twice within one tick of the file system's clock.
        with path.open("rb") as stream:
            digest.update(stream.read(_STAMPED_BYTES))
    return digest.hexdigest()


def _find_pair(folder: Path, split: str, source: str, target: str) -> tuple[Path, Path] | None:
    """None for a held-out split that has no references."""
    stems = SPLIT_NAMES[split]
    found = [
        (find_file(folder, f"{stem}.{source}"), find_file(folder, f"{stem}.{target}"))
        for stem in stems
    ]
    for source_path, target_path in found:
        if source_path and target_path:
            note_read(source_path, target_path)  # Their tokens may come from the cache.
            return source_path, target_path
    if split != "train" and not any(target_path for _, target_path in found):
        return None
    stem, paths = max(zip(stems, found, strict=True), key=lambda entry: any(entry[1]))
    languages = (source, target)
    missing = [f"{stem}.{code}" for code, path in zip(languages, paths, strict=True) if not path]
    raise InputError(
        f"{folder} has no {' and no '.join(missing)} (it holds {listing(folder)}). Add what "
        "is missing, one sentence a line, plain or as .gz; or correct data.dir, data.source and "
        "data.target. A file of tab-separated pairs does not say which language comes first: give "
        "it a header line with their two codes, name it .tsv, and set data.dir to it."
    )
