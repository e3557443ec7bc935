"""The same three items in each layout that people keep them in."""

import json

import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.data.captions.load import load_caption_data
from nwsil.errors import InputError

ITEMS = {
    "k1.jpg": ["a red tram, at dusk", "the tram waits"],
    "k2.jpg": ["one heron wades", "some bird stands"],
    "k3.jpg": ["fresh bread cools", "loaves lie here"],
}
ROWS = [(name, number, text) for name, texts in ITEMS.items() for number, text in enumerate(texts)]
BACKWARDS = [(name, texts[0]) for name, texts in ITEMS.items()][::-1]
PLAIN = "".join(f"{texts[0]}\n" for texts in ITEMS.values())


def table(header, rows, separator=","):
    lines = (separator.join(f'"{cell}"' for cell in row) for row in rows)
    return "\n".join([header, *lines]) + "\n"


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def karpathy(splits=("train", "val", "test")):
    images = [
        {"imgid": n, "filename": name, "split": split, "sentences": [{"raw": x} for x in texts]}
        for n, ((name, texts), split) in enumerate(zip(ITEMS.items(), splits, strict=True))
    ]
    return json.dumps({"images": images})


NUMBER = {name: 7 + number for number, name in enumerate(ITEMS)}
VIZWIZ = [{"image_id": NUMBER[name], "id": n, "caption": x} for n, (name, _, x) in enumerate(ROWS)]
VIZWIZ += [{"image_id": 7, "id": 9, "caption": "too dark", "is_precanned": True}]
REFERENCES = {
    "long.csv": table("id,image,caption", ((n, x[0], x[2]) for n, x in enumerate(ROWS))),
    "wide.tsv": table("File_Name\tCaption 1\tCaption 2", ((a, *b) for a, b in ITEMS.items()), "\t"),
    "titled.csv": "My set\n\n"
    + table("file_name;ref;ref", ((a, *b) for a, b in ITEMS.items()), ";"),
    "lists.csv": table("filename,raw", ITEMS.items()),
    "flickr.token.txt": "".join(f"{name}#{n}\t{text}\n" for name, n, text in ROWS),
    "captions.txt": "image,caption\n" + "".join(f"{name},{text}\n" for name, _, text in ROWS),
    "results.csv": "image_name| comment_number| comment\n"
    + "".join(f"{name}| {n}| {text}\n" for name, n, text in ROWS),
    "headless.csv": "".join(f'{name},"{text}"\n' for name, _, text in ROWS),
    "metadata.jsonl": lines({"file_name": name, "text": text} for name, _, text in ROWS),
    "by_id.json": json.dumps(
        {n: {"file_name": a, "captions": ITEMS[a]} for a, n in NUMBER.items()}
    ),
    "textcaps.json": json.dumps(
        {
            "data": [
                {"image_id": a, "caption_str": x, "reference_strs": ITEMS[a]} for a, _, x in ROWS
            ]
        }
    ),
    "dataset_flickr.json": karpathy(),
    "vizwiz.json": json.dumps(
        {"images": [{"id": n, "file_name": a} for a, n in NUMBER.items()], "annotations": VIZWIZ}
    ),
}
OUTPUTS = {
    "out.csv": table("file_name,caption_predicted", BACKWARDS),
    "out.jsonl": lines({"photo": name, "text": text, "p": 0.5} for name, text in BACKWARDS),
    "out.txt": "".join(f"{name}\t{text}\n" for name, text in BACKWARDS),
}


@pytest.fixture
def score(tmp_path, capsys, monkeypatch):
    def run(outputs, references, *flags):
        for name, content in (outputs, references):
            (tmp_path / name).write_text(content)
        files = "--hypotheses", outputs[0], "--references", references[0]
        status = main(["score", *files, "--metrics=BLEU-1,ROUGE-L", "--json", *flags])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    monkeypatch.chdir(tmp_path)
    return run


def assert_perfect(found, references=2):
    assert isinstance(found, dict), found
    assert found["metrics"] == pytest.approx({"BLEU-1": 100, "ROUGE-L": 100})
    assert f"items:3|outputs:1|refs:{references}" in found["signature"]


@pytest.mark.parametrize("references", REFERENCES.items(), ids=REFERENCES)
def test_outputs_in_another_order_find_their_references(score, references):
    for outputs in OUTPUTS.items():
        assert_perfect(score(outputs, references))


@pytest.mark.parametrize("references", ["long.csv", "flickr.token.txt", "captions.txt"])
def test_a_file_name_is_no_word(score, references):
    wrong = "".join(f"{name}#0 quiet words only\n" for name in ITEMS)
    found = score(("out.txt", wrong), (references, REFERENCES[references]))
    assert max(found["metrics"].values()) < 1e-6


def test_blank_lines_part_groups_and_karpathys_numbers_are_ids(score):
    grouped = "\n".join("".join(f"{text}\n" for text in texts) for texts in ITEMS.values())
    assert_perfect(score(("out.txt", PLAIN), ("refs.txt", grouped)))
    assert "3 groups between blank lines" in score(("out.txt", "a\nb\n"), ("refs.txt", grouped))
    numbered = [{"image_id": 2 - n, "caption": text} for n, (_, text) in enumerate(BACKWARDS)]
    assert_perfect(score(("out.json", json.dumps(numbered)), ("k.json", karpathy())))


def test_flags_name_the_columns(score):
    outputs = "out.csv", table("clip,mine,caption", ((a, b, "no") for a, b in BACKWARDS))
    references = "refs.csv", table("key,one,two", ((a, *b) for a, b in ITEMS.items()))
    assert "--reference-column" in score(outputs, references)
    flags = "--hypothesis-column=mine", "--reference-column=one,two"
    assert_perfect(score(outputs, references, *flags))
    assert_perfect(score(outputs, references, *flags, "--id-column=clip,key"))
    assert "--reference-column names 'three'" in score(
        outputs, references, "--reference-column=one,three"
    )
    assert "--id-column names 'clip'" in score(outputs, references, *flags, "--id-column=clip")


def test_position_pairs_only_what_nothing_else_tells_apart(score, caplog):
    long = "refs.csv", table("mr,ref", ((name, text) for name, _, text in ROWS))
    assert "--by-position" in score(("out.txt", PLAIN), long)
    assert_perfect(score(("out.txt", PLAIN), long, "--by-position"))

    records = "refs.jsonl", lines({"clip": a, "references": b} for a, b in ITEMS.items())
    other = "out.jsonl", lines({"take": f"x{a}", "text": b} for a, b in BACKWARDS)
    assert "differ in take, clip, but no field pairs them" in score(other, records)
    partly = "out.jsonl", lines({"clip": a.replace("2", "9"), "text": b} for a, b in BACKWARDS)
    assert "no references for 1 id(s): k9.jpg" in score(partly, records)
    assert_perfect(score(("out.txt", PLAIN), records))  # As the first release did.
    nwsil.score(PLAIN.splitlines(), list(map(json.loads, records[1].splitlines())))
    assert "paired by position, as only one of them has clip" in caplog.text

    # Sources that repeat, in the same order on both sides.
    rows = [{"source": "ab"[n % 2], "text": x} for n, x in enumerate(PLAIN.splitlines())]
    assert_perfect(score(("out.jsonl", lines(rows)), ("refs.jsonl", lines(rows))), 1)


def test_ids_that_are_only_positions_do_not_overrule_a_name(score):
    outputs = (
        "o.jsonl",
        lines({"id": n, "file": a, "text": b} for n, (a, b) in enumerate(BACKWARDS)),
    )
    references = (
        "r.jsonl",
        lines({"id": n, "file": a, "refs": ITEMS[a]} for n, a in enumerate(ITEMS)),
    )
    assert "pair differently by id and by file" in score(outputs, references)
    assert_perfect(score(outputs, references, "--id-column=file"))


@pytest.mark.parametrize(
    "content", ["a cat\tb.jpg\nan owl\tc.jpg\n", "a cat\tthe cat\nan owl\tone\n"]
)
def test_unclear_lines_are_refused(score, content):
    assert "is not an id followed by one text" in score(("o.txt", "a\nb\n"), ("r.txt", content))


@pytest.mark.parametrize("name", REFERENCES)
def test_the_trainer_reads_what_the_scorer_reads(name, tmp_path):
    (tmp_path / name).write_text(REFERENCES[name])
    splits = load_caption_data(str(tmp_path / name)).splits.values()
    assert sorted(x for split in splits for x in split.captions) == sorted(ITEMS.values())


def test_the_trainer_finds_the_splits_of_a_folder(tmp_path):
    for split, (name, texts) in zip(("train", "validation", "test"), ITEMS.items(), strict=True):
        (folder := tmp_path / "hub" / split).mkdir(parents=True)
        (folder / "metadata.jsonl").write_text(lines([{"file_name": name, "text": texts}]))
        (folder := tmp_path / "tables").mkdir(exist_ok=True)
        (folder / f"{split}.csv").write_text(table("image,caption", ((name, x) for x in texts)))
    (tmp_path / "dataset_flickr8k.json").write_text(karpathy(("restval", "val", "test")))
    for folder in (tmp_path, tmp_path / "hub", tmp_path / "tables"):
        splits = load_caption_data(str(folder)).splits.values()
        assert [(x.ids, x.captions) for x in splits] == [([a], [b]) for a, b in ITEMS.items()]
    (tmp_path / "dataset_flickr30k.json").write_text(karpathy())
    with pytest.raises(InputError, match="both hold train captions"):
        load_caption_data(str(tmp_path))


def test_the_published_e2e_scores(real_data, capsys):
    files = [real_data / "e2e" / x for x in ("outputs/tgen.tsv.gz", "testset_w_refs.csv.gz")]
    flags = "--metrics=ROUGE-L,CIDEr,sacreBLEU", "--lowercase", "--json"
    assert main(["score", f"--hypotheses={files[0]}", f"--references={files[1]}", *flags]) == 0
    rouge, cider, bleu = json.loads(capsys.readouterr().out)["metrics"].values()
    assert (round(rouge, 2), round(cider, 1), round(bleu, 2)) == (68.50, 223.4, 65.93)
