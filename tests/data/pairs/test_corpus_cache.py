"""A large table is parsed once, and reads the same ever after."""

import json

import pytest

from nwsil.data.io.files import cache_dir
from nwsil.data.io.location import SPLITS
from nwsil.data.pairs import corpus_cache, find
from nwsil.data.pairs.settings import TextToTextDataSettings


def chat(number):
    turns = {"system": "Be brief.", "user": f"Café {number}?\n", "assistant": f"No. {number}"}
    return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}


@pytest.fixture
def path(tmp_path):
    rows = [{"input": f"in {n // 2}", "output": f"out\n{n}" * (n != 7), "x": n} for n in range(60)]
    (path := tmp_path / "pairs.json").write_text(json.dumps(rows))
    return path


@pytest.fixture
def read(path, caplog):
    def read(**settings):
        caplog.clear()
        with caplog.at_level("INFO", "nwsil"):
            corpus = find.find_corpus(TextToTextDataSettings(dir=str(path), **settings))
        examples = [(type(x), x, list(y)) for split in SPLITS for x, y in corpus.examples(split)]
        return examples, corpus.name, corpus.stamp, corpus.notice, caplog.messages

    return read


@pytest.mark.parametrize("is_chat", [False, True])
def test_it_has_the_same_examples_and_messages_without_parsing(path, read, is_chat, monkeypatch):
    if is_chat:
        path.write_text(json.dumps(list(map(chat, range(30)))))
    expected = read()
    assert expected[-1]
    monkeypatch.setattr(corpus_cache, "_FEWEST_BYTES", 0)
    assert read() == expected
    monkeypatch.delattr(find, "split_records")
    assert read() == expected


def test_an_edit_another_column_and_a_damaged_entry_are_noticed(path, read, monkeypatch):
    monkeypatch.setattr(corpus_cache, "_FEWEST_BYTES", 0)
    first = read()
    [entry] = cache_dir().glob("**/train")
    entry.write_text(entry.read_text().partition("\n")[2])
    assert read()[0] == first[0]
    assert all(text.isdecimal() for *_, texts in read(target="x")[0] for text in texts)
    path.write_text(path.read_text().replace("out\\n", "OUT\\n"))
    assert all(text.startswith("OUT") for *_, texts in read()[0] for text in texts)
