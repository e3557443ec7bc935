"""Sheets out and back. The ratings here are arithmetic, not anyone's opinion."""

import csv
import json

import pytest
from scipy import stats

from nwsil.__main__ import main

TEXTS = {
    "first": ["=1+1", "same text", 'a "café",\nor not', "3/4", ""],
    "second": ["@sum(a)", "same text", "short", "-2 goats", "a rather long one"],
}


@pytest.fixture
def sheets(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, texts in TEXTS.items():
        (tmp_path / f"{name}.json").write_text(json.dumps([*texts, "last"]))
    assert main(["sheet", "first.json", "second.json", "--raters=2", "--out=out"]) == 0
    capsys.readouterr()
    return [tmp_path / "out" / f"rater{number}.csv" for number in (1, 2)]


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def fill(path, rate, encoding="utf-8", delimiter=","):
    filled = [row | {"rating": rate(row["text"])} for row in rows(path)]
    with path.open("w", encoding=encoding, newline="") as stream:
        writer = csv.DictWriter(stream, filled[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(sorted(filled, key=lambda row: row["text"]))


def by_words(text):
    return len(text.split())


def test_sheets_are_blind_shuffled_and_inert(sheets):
    one, other = ([row["text"] for row in rows(path)] for path in sheets)
    assert one != other
    assert (
        sorted(one)
        == sorted(other)
        == sorted(
            [
                "'=1+1",
                "'@sum(a)",
                "'3/4",
                "'-2 goats",
                "(empty)",
                'a "café", or not',
                "same text",
                "short",
                "a rather long one",
                "last",
            ]
        )
    )
    content = sheets[0].read_text("utf-8")
    assert "first" not in content and "second" not in content
    assert all(f'"{rating}' in content for rating in range(1, 6))


def test_filled_sheets_give_means_intervals_and_agreement(sheets, capsys):
    fill(sheets[0], by_words, "cp1252")
    sheets[0].write_bytes(b"My rating sheet,,,\r\n" + sheets[0].read_bytes())
    fill(sheets[1], lambda text: "" if text == "short" else f"{by_words(text)},0", "utf-16", ";")
    assert main(["ratings", "out/key.json", *map(str, sheets), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [found[x] for x in ("raters", "ratings", "unrated", "alpha")] == [2, 19, 1, 1]
    first, second = [1, 2, 4, 1, 1, 1], [1, 2, 1, 2, 4, 1]
    for system, values in zip(found["systems"], (first, second), strict=True):
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert [system["mean"], *system["interval"]] == pytest.approx([sum(values) / 6, *expected])
    assert system["difference"]["p"] == pytest.approx(stats.ttest_rel(second, first).pvalue)
    assert main(["ratings", "out/key.json", str(sheets[0])]) == 0
    assert "first.json       6  1.67 [0.40, 2.94]" in capsys.readouterr().out


def test_faulty_sheets_are_refused_and_none_is_overwritten(sheets, capsys):
    def refusal(*arguments):
        assert main(list(map(str, arguments))) == 2
        return capsys.readouterr().err

    assert "no ratings yet" in refusal("ratings", "out/key.json", sheets[0])
    fill(sheets[0], lambda _: "6")
    assert "line 2: the rating is '6'" in refusal("ratings", "out/key.json", sheets[0])
    fill(sheets[0], by_words)
    assert "is a copy of" in refusal("ratings", "out/key.json", sheets[0], sheets[0])
    assert "not as nwsil wrote it" in refusal("ratings", "first.json", sheets[0])
    assert "exists" in refusal("sheet", "first.json", "--out=out")
    assert main(["sheet", "second.json", "first.json", "--out=other"]) == 0
    assert "is not in other/key.json" in refusal("ratings", "other/key.json", sheets[0])
