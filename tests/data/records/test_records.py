"""Users' records come through the reader as they were written, and none is lost."""

import json
import logging

import numpy as np
import pytest

from nwsil.data.pairs.corpus import Example
from nwsil.data.pairs.fields import restating
from nwsil.data.pairs.find import find_corpus
from nwsil.data.pairs.settings import TextToTextDataSettings, TranslationDataSettings
from nwsil.data.records.chats import plain_messages
from nwsil.data.records.columns import Columns
from nwsil.data.records.one_line import as_line, from_line
from nwsil.data.records.reading import read_records
from nwsil.data.videos.load import VideoDataSettings, load_videos
from nwsil.errors import InputError
from tests.data.awkward import awkward_texts
from tests.data.pairs.test_pair_files import (
    everything,
    lines,
    parquet,
    splits,
    table,
    workbook,
    write,
)


def jsonl(records):
    return lines(map(json.dumps, records))


def rows_of(folder, name, content, **columns):
    write(folder, {name: content})
    columns = Columns(**columns)
    return [row[1:3] for row in columns.rows(read_records(folder / name, columns.is_column))]


HEADER = ("input", "output")
WRITERS = {
    "a.csv": lambda rows: table([HEADER, *rows]),
    "b.csv": lambda rows: table([HEADER, *rows], delimiter=";", quoting=1),
    "a.tsv": lambda rows: table([HEADER, *rows], delimiter="\t"),
    "a.jsonl": lambda rows: jsonl(dict(zip(HEADER, row, strict=True)) for row in rows),
    "a.json": lambda rows: json.dumps(
        [dict(zip(HEADER, row, strict=True)) for row in rows], ensure_ascii=False, indent=1
    ),
    "a.parquet": lambda rows: parquet(input=[x for x, _ in rows], output=[y for _, y in rows]),
    "a.xlsx": lambda rows: workbook(Sheet1=[HEADER, *rows]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_any_text_is_read_as_it_was_written(name, tmp_path):
    for seed in range(10):
        # To a workbook that would be a formula.
        texts = [x.lstrip("=") for x in awkward_texts(seed, 24)]
        rows = list(zip(texts[::2], texts[1::2], strict=True))
        assert rows_of(tmp_path, name, WRITERS[name](rows)) == [(x, [y]) for x, y in rows]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_only_line_endings_change(name, tmp_path):
    found = rows_of(tmp_path, name, WRITERS[name]([("a\r\n  b", "c\rd &lt;\r\n")]))
    assert found == [("a\n  b", ["c\nd &lt;\n"])]


def test_any_text_is_one_line_and_comes_back():
    for text in awkward_texts(0, 300):
        assert len(as_line(text).splitlines()) == 1 and from_line(as_line(text)) == text


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.tsv",
            'input\toutput\n"Go, he said\tone\nplain\ttwo\nand went."\tthree\n',
            [('"Go, he said', ["one"]), ("plain", ["two"]), ('and went."', ["three"])],
        ),
        ("a.tsv", 'input\toutput\n"Hi"\tone\nHo\ttwo\n', [('"Hi"', ["one"]), ("Ho", ["two"])]),
        ("a.jsonl", '{"input": 0, "output": 0}\n{"input": 1, "output": false}\n', None),
        ("a.csv", 'input,output\ra,"b\n c"\rd,e\r', [("a", ["b\n c"]), ("d", ["e"])]),
        ("a.csv", "```csv\ninput,output\na,b\n```\n", [("a", ["b"])]),
        ("a.csv", "input,output\n0,0\n1,False\n", None),
        ("a.xlsx", workbook(Sums=[HEADER, [0, 0], [1, False]]), None),
        (
            "a.csv",
            "input,output\nhi,ho\nquestion,answer\n",
            [("hi", ["ho"]), ("question", ["answer"])],
        ),
        ("a.jsonl", jsonl([{"input": "a", "output": '["b", "c"]'}]), [("a", ['["b", "c"]'])]),
        ("a.csv", "prompt,completion\na,b; c | d\n", [("a", ["b; c | d"])]),
        ("a.csv", "input,references\na,\"['b', 'c']\"\n", [("a", ["b", "c"])]),
        ("a.jsonl", jsonl([{"input": "a", "output": ["b", "c"]}]), [("a", ["b", "c"])]),
        (
            "a.csv",
            "prefix,input_text,target_text\nopposite,up,down\nrhyme,up,cup\n",
            [("opposite: up", ["down"]), ("rhyme: up", ["cup"])],
        ),
    ],
)
def test_no_row_is_lost_joined_or_split(name, content, expected, tmp_path):
    assert rows_of(tmp_path, name, content) == (expected or [("0", ["0"]), ("1", ["False"])])


def test_a_data_row_that_looks_like_a_header_is_not_taken_for_it(tmp_path):
    content = "Old,New\nthou,you\nquestion,answer\nhath,has\n"
    with pytest.raises(InputError, match="the header may be line 1 or line 3"):
        rows_of(tmp_path, "a.csv", content)
    assert len(rows_of(tmp_path, "a.csv", content, source="old", target="new")) == 3


def test_the_log_names_the_columns_and_counts_the_rows_without_an_answer(tmp_path, caplog):
    caplog.set_level(logging.INFO, "nwsil")
    rows = [(n, f"q{n}", "" if n % 5 == 3 else "a", "x") for n in range(10)]
    write(tmp_path, {"a.csv": table([("id", "Question", "Answer", "topic"), *rows])})
    assert len(everything(tmp_path)) == 8
    said = "took the source from 'Question'; the references from 'Answer'. Left out: 'id', 'topic'."
    assert said in caplog.text
    assert "Skipped 2 row(s) of the train split that have no answer" in caplog.text


TURNS = [
    ("system", "Be brief."),
    ("user", "Name a bird.\n\nA small one."),
    ("assistant", "1. Wren\n   (brown)"),
    ("user", "Another?"),
    ("assistant", "Robin."),
]
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
SHARED = {"system": "system", "user": "human", "assistant": "gpt"}
CHATS = {
    "openai": {"messages": MESSAGES},
    "parts": {
        "messages": [{"role": x, "content": [{"type": "text", "text": y}]} for x, y in TURNS]
    },
    "sharegpt": {"conversations": [{"from": SHARED[x], "value": y} for x, y in TURNS]},
    "system column": {"system": TURNS[0][1], "messages": MESSAGES[1:]},
    "completion": {"prompt": MESSAGES[:-1], "completion": MESSAGES[-1:]},
    "long completion": {"prompt": MESSAGES[:2], "completion": MESSAGES[2:]},
    "references": {"prompt": MESSAGES[:-1], "references": ["Robin."]},
    "alpaca": {"system": "Be brief.", "history": [[TURNS[1][1], TURNS[2][1]]]}
    | {"instruction": "Another?", "input": "", "output": "Robin."},
}


def chats_in(folder):
    """By `train.*`, as all splits are given."""
    write(folder, dict.fromkeys(["val.csv", "test.csv"], "input,output\na,b\n"))
    corpus = find_corpus(TextToTextDataSettings(dir=str(folder)))
    return [(plain_messages(source), texts) for source, texts in corpus.examples("train")]


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("record", CHATS.values(), ids=CHATS)
def test_each_layout_of_a_chat_gives_every_answer_after_all_before_it(record, form, tmp_path):
    cells = table([record, record.values()])  # As pandas writes lists.
    write(tmp_path, {f"train.{form}": cells if form == "csv" else jsonl([record])})
    assert chats_in(tmp_path) == [(MESSAGES[:2], [TURNS[2][1]]), (MESSAGES[:4], ["Robin."])]


def test_alpacas_input_follows_its_instruction_and_a_turn_of_no_weight_is_not_learnt(tmp_path):
    unlearnt = [*MESSAGES[:2], MESSAGES[2] | {"weight": 0}, *MESSAGES[3:]]
    alpaca = {"instruction": "Name a bird.", "input": "A small one.", "output": "Wren."}
    write(tmp_path, {"train.jsonl": jsonl([alpaca, {"messages": unlearnt}])})
    assert chats_in(tmp_path) == [(MESSAGES[1:2], ["Wren."]), (MESSAGES[:4], ["Robin."])]


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ({"role": "pirate", "content": "Arr"}, 'Give it a "content", and a "role"'),
        ({"role": "assistant", "tool_calls": [{"id": 1}]}, "calls a tool"),
        ({"role": "user", "content": [{"type": "image"}]}, "content that is not text"),
    ],
)
def test_a_message_that_cannot_be_learnt_is_named(message, said, tmp_path):
    records = [{"messages": MESSAGES}, {"messages": [MESSAGES[1], message, MESSAGES[2]]}]
    write(tmp_path, {"train.jsonl": jsonl(records)})
    with pytest.raises(InputError, match=rf"train\.jsonl, line 2, message 2 .*{said}"):
        chats_in(tmp_path)


def test_the_turns_of_a_chat_are_cut_into_one_split(tmp_path):
    chats = [[MESSAGES[1] | {"content": f"Bird {n}?"}, *MESSAGES[2:]] for n in range(30)]
    write(tmp_path, {"a.jsonl": jsonl({"messages": x} for x in chats)})
    birds = [[x.messages[0].content for x in split] for split in splits(tmp_path).values()]
    assert [len(set(x)) for x in birds] == [24, 3, 3] and list(map(len, birds)) == [48, 6, 6]


OWN = {"train": ["a", "b", "c"], "Validation": ["d"], "TEST": ["e", "f"]}
MARKED = [(x, "y", name) for name in OWN for x in OWN[name]]
SPLIT_FILES = {
    "a.csv": table([(*HEADER, "Split"), *MARKED]),
    "b.csv": table([(*HEADER, "subset"), *MARKED]),
    "a.json": json.dumps({x: [{"input": y, "output": "y"} for y in OWN[x]] for x in OWN}),
    "a.xlsx": workbook(**{name: [HEADER, *([x, "y"] for x in OWN[name])] for name in OWN}),
}


@pytest.mark.parametrize("name", SPLIT_FILES)
def test_the_splits_that_a_file_names_are_honoured(name, tmp_path):
    write(tmp_path, {name: SPLIT_FILES[name]})
    assert list(map(list, splits(tmp_path).values())) == list(OWN.values())


def test_a_split_of_no_known_name_is_refused(tmp_path):
    write(tmp_path, {"a.csv": table([(*HEADER, "split"), *MARKED, ("g", "y", "later")])})
    with pytest.raises(InputError, match=r"line 8: the split is 'later'"):
        splits(tmp_path)


def test_inputs_that_differ_in_case_or_spacing_are_cut_into_one_split(tmp_path):
    spellings = [x.format(n) for n in range(50) for x in ("item {}", "Item {}", " ITEM  {}")]
    write(tmp_path, {"a.csv": table([HEADER, *((x, "y") for x in spellings)])})
    found = splits(tmp_path).values()
    assert [len({x.split()[1] for x in split}) for split in found] == [40, 5, 5]
    assert list(map(len, found)) == [120, 15, 15]


def test_a_runs_own_files_are_never_data(tmp_path):
    write(tmp_path, {"train.csv": table([HEADER, *((n, "y") for n in range(20))])})
    before, outputs = splits(tmp_path), json.dumps([{"input": "z", "references": ["z"]}])
    write(tmp_path, {"run/run.json": "{}", "run/mle/test_outputs.json": outputs})
    assert splits(tmp_path) == before


def test_aligned_files_that_clash_are_named_with_a_cure_that_works(tmp_path):
    files = {"dev.src": "a\nb\nc\n", "dev.clean.src": "A\nB\nC\n", "dev.ref0": "d\ne\nf\n"}
    write(tmp_path, files | {"dev.ref1": "g\nh\ni\n"})
    with pytest.raises(InputError, match=r"dev\.clean\.src, .*dev\.src\. Set config\.data\.train"):
        splits(tmp_path, train="dev")
    assert everything(tmp_path, train="dev.src") == {"a": [*"dg"], "b": [*"eh"], "c": [*"fi"]}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("we &apos;re in a light@@ house &amp; glad {} .", "we 're in a lighthouse & glad {} ."),
        ("Write &lt;b&gt;  for bold, as in @@ -1 +{} @@.", None),
    ],
)
def test_parallel_text_is_cut_into_splits_and_only_its_tokenising_is_undone(
    written, read, tmp_path
):
    sides = {"de": [f"Satz {n // 2}" for n in range(60)], "en": map(written.format, range(60))}
    write(tmp_path, {f"train.{code}": lines(texts) for code, texts in sides.items()})
    corpus = find_corpus(TranslationDataSettings(dir=str(tmp_path), source="de", target="en"))
    found = [list(corpus.examples(split)) for split in ("train", "val", "test")]
    assert [len({x.source for x in split}) for split in found] == [24, 3, 3]
    texts = [x.references[0] for split in found for x in split]
    assert sorted(texts) == sorted(map((read or written).format, range(60)))


@pytest.mark.parametrize(
    ("source", "reference", "is_safe"),
    [
        ("name[Inn {n}], town[Holt]", "Inn {n} is a pub in Holt.", True),
        ("who: Ola | age: {n}", "Ola is {n} years old.", True),
        ("What is {n} + 7?", "{n} + 7 = {sum}", False),
        ("a: {n} | b: 7", "{n} + 7 = {sum}", False),
        ("country: Peru | year: {n}", "In {n} the capital of Peru was Lima.", False),
        ("Sort: {n}, 7, 3", "3, 7, {n}", False),
        ("Ola met Kim {n} times in Holt. Summarise.", "Ola met Kim {n} times.", False),
    ],
)
def test_names_are_swapped_only_where_a_reference_restates_fields(source, reference, is_safe):
    pairs = [[x.format(n=n, sum=n + 7) for x in (source, reference)] for n in range(10, 40)]
    restates = restating([Example(x, [y]) for x, y in pairs])
    assert bool(restates) == is_safe
    if restates:
        assert restates(*pairs[0]) and not restates(pairs[0][0], f"{pairs[0][1]} It is in Norway.")


def test_a_table_of_videos_finds_features_that_keep_the_videos_suffix(tmp_path):
    rows = [(f"v{n}", f"clip {n} {word}") for n in range(10) for word in ("runs", "ends")]
    write(tmp_path, {"a.csv": table([("video_id", "caption"), *rows]), "f/._v0.avi.npy": "\0\5"})
    for number in range(10):
        np.save(tmp_path / "f" / f"v{number}.avi.npy", np.full((2, 3), number, np.float32))
    settings = VideoDataSettings(dir=str(tmp_path / "a.csv"), features=str(tmp_path / "f"))
    data, frames = load_videos(settings)
    assert [len(split.ids) for split in data.splits.values()] == [8, 1, 1]
    assert [f"v{x[0, 0]:.0f}" for x in frames] == list(data.ids)


def test_real_sets_need_no_flag_but_the_training_split(real_data):
    asset = splits(real_data / "asset", train="valid")
    assert [len(split) for split in asset.values()] == [1800, 200, 359]
    assert {len(texts) for split in asset.values() for texts in split.values()} == {10}
    dialogues = splits(real_data / "dialogsum", train="dev")
    assert [{len(x) for x in split.values()} for split in dialogues.values()] == [{1}, {1}, {3}]
    assert all("\n" in source for split in dialogues.values() for source in split)
    e2e = [Example(*x) for x in splits(real_data / "e2e")["train"].items()]
    assert restating(e2e) and not restating([Example(*x) for x in asset["train"].items()])


@pytest.mark.parametrize("has_column", [False, True])
def test_a_slice_takes_whole_inputs_of_a_split(tmp_path, has_column):
    rows = {"train": [("t", "x")], "test": [(source, text) for text in "12" for source in "abc"]}
    files = {f"{split}.csv": table([HEADER, *some]) for split, some in rows.items()}
    if has_column:
        marked = [(*row, split) for split, some in rows.items() for row in some]
        files = {"all.csv": table([(*HEADER, "split"), *marked])}
    write(tmp_path, files)
    found = splits(tmp_path, val="test[:1]", test="test [-2: ]")
    assert found["val"] == {"a": ["1", "2"]}
    assert found["test"] == {"b": ["1", "2"], "c": ["1", "2"]}
    with pytest.raises(InputError, match=r"data\.val takes none of the 3 inputs of test"):
        splits(tmp_path, val="test[3:]", test="test[:3]")
