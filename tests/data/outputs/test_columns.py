"""The scorer reads a table as the trainer does."""

import json

import pytest
import sacrebleu

from nwsil.__main__ import main
from tests.data.pairs.test_pair_files import lines, table, workbook, write

ASKED = ["a bird", "a tram"]
GOLD = ["one heron wades in the lake", "the red tram waits at dusk"]
WRONG = ["zebra", "zebra"]


def sheet(**columns):
    return table([columns, *zip(*columns.values(), strict=True)])


def scored(files, folder, capsys, *flags, metric="ROUGE-L"):
    """The first file has the outputs, and the last the references."""
    write(folder, files)
    names = [folder / name for name in files]
    command = ["score", f"--hypotheses={names[0]}", f"--references={names[-1]}", *flags]
    status, printed = main([*command, f"--metrics={metric}", "--json"]), capsys.readouterr()
    return printed.err if status else json.loads(printed.out)["metrics"][metric]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.csv": sheet(input=ASKED, output=GOLD, predictions=WRONG)}, 0),
        ({"a.csv": sheet(prompt=ASKED, reference=GOLD, completion=WRONG)}, 0),
        ({"a.csv": sheet(output=GOLD, generated_text=WRONG), "b.txt": lines(GOLD)}, 0),
        ({"a.xlsx": workbook(A=[["Target", "Prediction"], *zip(GOLD, GOLD, strict=True)])}, 100),
        ({"a.txt": lines(GOLD), "b.csv": sheet(text=ASKED, output=GOLD)}, 100),
    ],
)
def test_the_outputs_are_scored_against_the_references(files, expected, tmp_path, capsys):
    assert scored(files, tmp_path, capsys) == pytest.approx(expected)


def test_a_doubt_about_the_outputs_column_is_refused_with_a_cure(tmp_path, capsys):
    for columns in ({"output": GOLD, "mine": WRONG}, {"prediction": GOLD, "hypothesis": WRONG}):
        files = {"a.csv": sheet(input=ASKED, **columns), "b.csv": sheet(input=ASKED, output=GOLD)}
        error = scored(files, tmp_path, capsys)
        assert all(x in error for x in [*columns, "--hypothesis-column"])
        assert scored(files, tmp_path, capsys, f"--hypothesis-column={[*columns][1]}") == 0


def test_fragments_are_joined_before_they_are_scored(tmp_path, capsys):
    said = [
        "the light@@ house keep@@ er sleeps in the tower by day",
        "a diff has @@ -1 +1 @@ in it",
    ]
    true = ["the light@@ ship keep@@ er sleeps in the tower by day", said[1]]
    whole = [[texts[0].replace("@@ ", ""), texts[1]] for texts in (said, true)]
    found = scored(
        {"a.txt": lines(said), "b.txt": lines(true)}, tmp_path, capsys, metric="sacreBLEU"
    )
    assert found == pytest.approx(sacrebleu.corpus_bleu(whole[0], whole[1:]).score)


def test_text_is_scored_as_it_was_written(tmp_path, capsys):
    said, true = "if a &lt; b:\n    return the first one", "if a < b:\n    return the first one"
    files = {"a.txt": lines([json.dumps(said)]), "b.csv": sheet(output=[true])}
    found = scored(files, tmp_path, capsys, metric="chrF")
    assert found == pytest.approx(sacrebleu.corpus_chrf([said], [[true]]).score) and found < 90
