import csv
import gzip
import io
import json
import random
import re

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from nwsil.data.pairs.corpus import Example
from nwsil.data.pairs.find import find_corpus
from nwsil.data.pairs.load import load_pair_data
from nwsil.data.pairs.names import swap_names
from nwsil.data.pairs.settings import TextToTextDataSettings
from nwsil.errors import InputError
from tests.special import EOS

INPUTS = {
    "owl, night": ["An owl hunts at night.", 'At night, the "owl" hunts; it is awake.'],
    "fox": ["A fox sleeps."],
    "hen, yard": ["A hen is in the yard.", "The yard has a hen."],
}
ROWS = [(x, y) for n in range(2) for x, texts in INPUTS.items() for y in texts[n : n + 1]]
WIDE = [[x, *texts, ""][:3] for x, texts in INPUTS.items()]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def lines(values):
    return "".join(f"{value}\n" for value in values)


def parquet(**columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), stream := io.BytesIO())
    return stream.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, bytes) else content.encode()
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def splits(place, **settings):
    corpus = find_corpus(TextToTextDataSettings(dir=str(place), **settings))
    return {split: dict(corpus.examples(split)) for split in ("train", "val", "test")}


def everything(place, **settings):
    return {x: y for split in splits(place, **settings).values() for x, y in split.items()}


CLEAN = table([("source", "target"), *ROWS])
RECORDS = [{"source": x, "references": y} for x, y in INPUTS.items()]
LAYOUTS = {
    "rows": {"train.csv": CLEAN},
    "any name": {"My pairs.CSV.gz": table([("MR", "Ref"), *ROWS])},
    "columns": {"train.tsv": table([("Input", "Output 1", "Output 2"), *WIDE], delimiter="\t")},
    "unquoted": {"train.tsv": lines(map("\t".join, [("mr", "ref"), *ROWS]))},
    "semicolons": {"train.csv": "\ufeff" + table([("source", "target"), *ROWS], delimiter=";")},
    "title": {"train.csv": "My animals, 2026\n,\n" + CLEAN.replace("\r\n", "\r\n,\r\n\r\n")},
    "quoted": {"train.csv": table([("source", "target"), *ROWS], quoting=1)},
    "quoted tabs": {"train.tsv": table([("source", "target"), *ROWS], quoting=1, delimiter="\t")},
    "padded": {"train.csv": table([("source", "target"), *ROWS], quoting=1).replace('","', '", "')},
    "columns of pandas": {
        "a.json": json.dumps(
            {x: {k: row[n] for k, row in enumerate(ROWS)} for n, x in enumerate(["mr", "ref"])}
        )
    },
    "workbook": {
        "a.xlsx": workbook(Pets=[["My animals"], [], ["Input", "Output"], *ROWS], Notes=[["x"]])
    },
    "beside a Mac's": {"train.csv": CLEAN, "._train.csv": "\0\5", "._test.csv": "\0\5"},
    "json list": {
        "train.csv": table(
            [("src", "refs"), *zip(INPUTS, map(json.dumps, INPUTS.values()), strict=True)]
        )
    },
    "python list": {"train.csv": table([("src", "refs"), *INPUTS.items()])},
    "json lines": {"train.jsonl.gz": "\ufeff" + lines(["", *map(json.dumps, RECORDS), " "])},
    "json": {"train.json": json.dumps({"data": RECORDS}, indent=1)},
    "parquet": {
        "data/train-00000-of-00002.parquet": parquet(input=[ROWS[0][0]], output=[ROWS[0][1]]),
        "data/train-00001-of-00002.parquet": parquet(
            input=[x for x, _ in ROWS[1:]], output=[y for _, y in ROWS[1:]]
        ),
    },
    "aligned": {
        f"train.{name}": lines(row[n] for row in WIDE)
        for n, name in enumerate(["source", "target.0", "target.1.gz"])
    },
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_inputs(files, tmp_path):
    write(tmp_path, files)
    assert everything(tmp_path) == INPUTS
    if len(files) == 1:
        assert splits(tmp_path / min(files)) == splits(tmp_path)


def test_columns_and_a_separator_can_be_named(tmp_path):
    rows = [(x, "-", " || ".join(y)) for x, y in INPUTS.items()]
    write(tmp_path, {"a.csv": table([("Animal", "source", "Said"), *rows])})
    assert everything(tmp_path, source="animal", target="said", separator="||") == INPUTS


def test_a_loader_gives_pairs_or_records(tmp_path):
    rows = [*ROWS[1:], {"MR": ROWS[0][0], "ref": ROWS[0][1]}]
    code = f"def load(split):\n    return {rows} * (split == 'train')"
    write(tmp_path, {"own.py": code})
    found = everything("", loader=f"{tmp_path / 'own.py'}:load")
    assert {x: sorted(y) for x, y in found.items()} == {x: sorted(y) for x, y in INPUTS.items()}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "x,y\nb,c\n"}, r"a\.csv, line 2: no column holds the source.*data\.source"),
        ({"a.csv": "input,prompt,ref\na,b,c\n"}, r"a\.csv, line 2: any of .*data\.source"),
        ({"a.csv": "input,answer,ref\na,b,c\n"}, r"a\.csv, line 2: any of .*data\.target"),
        ({"a.csv": "mr,ref\na,b\n,c\n"}, r"a\.csv, line 3 has a reference but no source"),
        ({"a.csv": "mr,ref\na,b ||| c\n"}, r"a\.csv, line 2: ref may hold several.*='\|\|\|'"),
        ({"a.csv": "mr,ref\na,b,c\n"}, r"a\.csv, line 2: not valid CSV \(3 cells"),
        ({"a.jsonl": '{"source": "a", "references": []}\n'}, "has no rows with an answer"),
        ({"a.parquet": "version https"}, r"a\.parquet as Parquet"),
        ({"a.xlsx": "PK"}, r"a\.xlsx as a workbook.* Save"),
        ({"a.csv": CLEAN, "b.csv": CLEAN}, "no file named train"),
        ({"train.src": "a\nb\n", "train.tgt": "c\n"}, r"train\.src has 2 lines.*train\.tgt has 1"),
        ({"a.csv": "mr,ref\na,b\na,c\n"}, r"1 distinct input\(s\), too few"),
    ],
)
def test_what_cannot_be_read_rightly_is_named_with_the_cure(files, message, tmp_path):
    write(tmp_path, files)
    with pytest.raises(InputError, match=message):
        splits(tmp_path)


def test_missing_splits_are_cut_by_input_whatever_the_order_of_rows(tmp_path, caplog):
    caplog.set_level("INFO", "nwsil")
    rows = [(f"in {n % 50}", f"out {n}") for n in range(150)]
    write(tmp_path, {"a.csv": table([("mr", "ref"), *rows])})
    first = splits(tmp_path)
    assert [len(split) for split in first.values()] == [40, 5, 5]
    assert {len(texts) for split in first.values() for texts in split.values()} == {3}
    assert "cut from train: 5 for val and 5 for test" in caplog.text
    write(tmp_path, {"a.csv": table([("mr", "ref"), *rows[::-1]])})
    assert list(map(set, splits(tmp_path).values())) == list(map(set, first.values()))


def test_dev_means_val_unless_it_is_named_and_shared_inputs_are_counted(tmp_path, caplog):
    write(tmp_path, {"trainset.csv": CLEAN, "devset.csv": "mr,ref\nfox,a\nelk,b\n"})
    assert splits(tmp_path)["val"] == {"fox": ["a"], "elk": ["b"]}
    assert re.search(r"Inputs in both the (train and val|val and test) splits: 1\.", caplog.text)
    found = splits(tmp_path, test="dev")
    assert set(found["test"]) == {"fox", "elk"} and len(found["val"]) == 1


def test_text_over_the_limits_is_cut_or_dropped_with_a_count(tmp_path, caplog):
    rows = [("a", "b"), ("a", "b " * 30), ("c " * 30, "d"), *(("e", "f") for _ in range(203))]
    write(
        tmp_path, {"train.csv": table([("mr", "ref"), *rows]), "val.csv": CLEAN, "test.csv": CLEAN}
    )
    settings = TextToTextDataSettings(dir=str(tmp_path), max_source_length=9)
    data = load_pair_data(find_corpus(settings), settings, 9)
    assert "Dropped 3 references" in caplog.text
    assert "cut 1 source(s) to 9 tokens (config.data.max_source_length)" in data.notice
    assert "cut 1 reference(s) to 9 tokens (config.max_length)" in data.notice
    assert EOS not in data.train_target.row(1) and len(data.train_target.row(1)) == 9
    assert data.references_of.tolist() == [0, 2, 3, 203] and data.train_source.lengths.max() == 9


@pytest.mark.parametrize("seed", range(20))
def test_a_name_is_swapped_alike_everywhere_and_never_inside_a_word(seed):
    texts = ["Elm Yard is in Holt, by Holton.", "Holt has Elm Yard."]
    source, references = swap_names(
        Example("Elm Yard|Holt", texts), 1, ["oak"], random.Random(seed)
    )
    name, town = source.split("|")
    assert source != "Elm Yard|Holt"
    assert references == [f"{name} is in {town}, by Holton.", f"{town} has {name}."]


def test_real_sets_read_as_they_stand(real_data):
    e2e, concepts = splits(real_data / "e2e"), splits(real_data / "commongen", test="dev")
    assert [len(split) for split in e2e.values()] == [4862, 547, 630]
    assert sum(map(len, e2e["train"].values())) == 42061
    assert [len(split) for split in concepts.values()] == [31471, 1000, 992]
