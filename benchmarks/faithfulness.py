"""The share of outputs that drop, repeat or invent a fact, by checks that no training uses.

python -m benchmarks.faithfulness e2e OUTPUTS ... [--train FILE]
python -m benchmarks.faithfulness commongen OUTPUTS ...

OUTPUTS are phases' `val_outputs.json` or `test_outputs.json`, or tables with a column of sources
and one of outputs. Patterns look for E2E's slots, so they miss some wordings: the first row puts
the human references through the same check. With --train, E2E's CIDEr is also given for the inputs
whose set of slots training lacks. A CommonGen concept counts if a word has its Porter stem.
"""

import argparse
import collections
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from nltk.stem import PorterStemmer
from tabulate import tabulate

import nwsil
from nwsil.data.io.files import read_json
from nwsil.data.io.tables import read_records
from nwsil.data.pairs.columns import Columns

_PEOPLE = r"(?:family|families|kids?|child|children)"
_NOT = r"(?:\bnot|n't|\bnon|\bno)"
_RATED = r"(?:customer[ -])?(?:rat(?:ed|ings?)|reviews?|satisfaction)"
_RATING_IS = r"(?:rat(?:ed|ings?)|reviews?)(?: of| is| are| as)?(?: an?| very)? "
_PRICED = r"(?:ly|er)?[ -](?:pric|cost)"
_PRICE_IS = r"(?:price range|prices?|priced|pricing)(?: of| is| are)? "
# Values that people use for one another are one fact: "cheap" and "less than £20", say.
_FACTS = {
    "eatType": {"coffee shop": "coffee", "pub": r"\bpub\b", "restaurant": "restaurant"},
    "food": {x: x.lower() for x in ("Chinese", "French", "Indian", "Italian", "Japanese")}
    | {"English": "english|british", "Fast food": "fast[ -]food"},
    "area": {"riverside": "river", "city centre": r"(?:city|town) cent|cent\w+ of (?:the )?\w+"},
    "priceRange": {
        "cheap|less than £20": rf"cheap|inexpensive|low{_PRICED}|{_PRICE_IS}low|"
        r"(?:less than|under|below) (?:£ ?)?20",
        "moderate|£20-25": rf"(?:moderate|average|mid|medium|reasonabl[ey]){_PRICED}|mid[ -]range|"
        rf"{_PRICE_IS}(?:moderate|average)|20 ?(?:-|to|and) ?(?:£ ?)?25",
        "high|more than £30": rf"\bexpensive|high{_PRICED}|{_PRICE_IS}high|"
        r"(?:more than|over|above) (?:£ ?)?30",
    },
    "customer rating": {
        name: rf"\b{word}(?:ly)?[ -]{_RATED}|{_RATING_IS}{word}|\b(?:{stars})(?: out of|[ -]star)"
        for name, word, stars in (
            ("low|1 out of 5", "(?:low|poor)", "1|one"),
            ("average|3 out of 5", "(?:average|moderate)", "3|three"),
            ("high|5 out of 5", "(?:high|excellent|great)", "5|five"),
        )
    },
    "familyFriendly": {  # The first that matches takes its words out of the text.
        "no": rf"{_NOT}[ -](?:\w+ ){{0,3}}?{_PEOPLE}|{_PEOPLE} (?:are|is)(?: not|n't)"
        r"|adults?\b",
        "yes": _PEOPLE,
    },
}


def slots(source: str) -> dict[str, str]:
    return {name.strip(): value for name, value in re.findall(r"([\w ]+)\[([^]]*)\]", source)}


def slot_errors(source: str, text: str, names: Sequence[str]) -> dict[str, float]:
    """`names` are all that the sources have. A wrong value is both dropped and invented."""
    given, text = slots(source), text.lower()
    wanted, said = set(), collections.Counter[tuple[str, str]]()
    for name in sorted(names, key=len, reverse=True):
        pattern = rf"\b{re.escape(name.lower().removeprefix('the '))}\b"
        text, said["name", name] = re.subn(pattern, "_", text)
    wanted |= {("name", given[slot]) for slot in ("name", "near") if slot in given}
    for slot, values in _FACTS.items():
        for value, pattern in values.items():
            text, said[slot, value] = re.subn(pattern, "_", text)
            wanted |= {(slot, value)} if given.get(slot) in value.split("|") else set()
    if ("eatType", "restaurant") not in wanted:  # People call any of them that.
        del said["eatType", "restaurant"]
    own_name = ("name", given.get("name"))  # Each sentence may start with it.
    return {
        "drop": any(not said[fact] for fact in wanted),
        "repeat": any(count > 1 for fact, count in said.items() if fact != own_name),
        "invent": any(count for fact, count in said.items() if fact not in wanted),
    }


def concept_coverage(source: str, text: str) -> dict[str, float]:
    stem = PorterStemmer().stem
    concepts, words = source.split(), set(map(stem, nwsil.tokenize(text)))
    found = [stem(concept) in words for concept in concepts]
    return {"concepts covered": float(np.mean(found)), "drop": not all(found)}


def read_pairs(path: Path) -> list[tuple[str, str]]:
    if path.suffix == ".json":
        return [(record["input"], record["text"]) for record in read_json(path)]
    rows = Columns().read(read_records(path, Columns().is_column))
    return [(source, text) for _, source, texts in rows for text in texts]


def shares(check: Callable, pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    found = [check(*pair) | {"words": len(pair[1].split()) / 100} for pair in pairs]
    return {name: 100 * float(np.mean([one[name] for one in found])) for name in found[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["e2e", "commongen"])
    parser.add_argument("outputs", nargs="+", type=Path, help="the first must be a phase's")
    parser.add_argument("--train", type=Path, help="E2E's training file")
    options = parser.parse_args()
    references = {x["input"]: x["references"] for x in read_json(options.outputs[0])}
    names = {x for one in map(slots, references) for x in (one.get("name"), one.get("near")) if x}
    seen = {frozenset(slots(x)) for x, _ in read_pairs(options.train)} if options.train else None

    def check(source: str, text: str) -> dict[str, float]:
        is_e2e = options.data == "e2e"
        return slot_errors(source, text, list(names)) if is_e2e else concept_coverage(source, text)

    human = [(source, text) for source, texts in references.items() for text in texts]
    rows = [{"outputs": "the references", **shares(check, human)}]
    for path in options.outputs:
        pairs = read_pairs(path)
        rows.append({"outputs": str(path), **shares(check, pairs)})
        if seen:
            groups = [references[source] for source, _ in pairs]
            items = nwsil.score([text for _, text in pairs], groups, metrics="CIDEr").items
            new = [frozenset(slots(source)) not in seen for source, _ in pairs]
            scores = np.array([item["CIDEr"] for item in items])[new]
            rows[-1][f"CIDEr on {sum(new)} new sets"] = scores.mean() if any(new) else None
    print(tabulate(rows, "keys", floatfmt=".1f"))


if __name__ == "__main__":
    main()
