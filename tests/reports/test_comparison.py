"""`nwsil compare` on files. Runs are compared in tests/training/test_run.py."""

import json

import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.tables import Table, as_latex, as_markdown, as_text

REFERENCES = {n: [f"a goat on hill {n}", f"goat {n} is grazing there"] for n in range(60)}
GOOD = {n: texts[0] for n, texts in REFERENCES.items()}
POOR = {n: "a goat on a hill" if n % 2 else text for n, text in GOOD.items()}


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"r": REFERENCES, "good": GOOD, "poor": POOR, "again": dict(reversed(POOR.items()))}
    for name, content in (files | {"part": {0: "a"}}).items():
        (tmp_path / name).write_text(json.dumps(content))

    def run(*arguments):
        status = main(["compare", *arguments, "--references=r", "--metrics=CIDEr,BLEU-4"])
        return capsys.readouterr()[bool(status)]

    return run


def test_scores_are_those_of_score_and_items_are_paired_by_id(compare):
    poor, good, again = json.loads(compare("poor", "good", "again", "--json"))["systems"]
    for name, value in nwsil.score(POOR, REFERENCES, metrics="CIDEr,BLEU-4").metrics.items():
        low, high = poor["metrics"][name]["interval"]
        assert low < poor["metrics"][name]["mean"] == pytest.approx(value)
        assert high > value
        assert good["metrics"][name]["difference"]["p"] < 0.002
        assert again["metrics"][name]["difference"] == {"mean": 0, "interval": [0, 0], "p": 1}


def test_named_seeds_are_averaged_in_every_format(compare):
    [system] = json.loads(compare("both=poor,good", "--json"))["systems"]
    cider = system["metrics"]["CIDEr"]
    assert cider["mean"] == pytest.approx(sum(cider["seeds"]) / 2)
    for form in ("table", "markdown", "latex"):
        text = compare("both=poor,good", "good", f"--format={form}", "--examples=2")
        assert all(x in text for x in (f"{cider['mean']:.1f}", "p=", "a goat on hill 59"))


def test_different_items_are_refused(compare):
    assert "it lacks 59 id(s)" in compare("good", "part")
    assert "do not share 59 id(s)" in compare("good", "part", "--subset")
    assert "absent does not exist" in compare("x=good,absent")


def test_cells_stay_text():
    table = Table("a\nb", [["h", "i"], ["[x](y) <b>|\n_", "\\input{f} 5% & $^~#\x1b"]])
    assert (
        as_markdown(table).splitlines()[-1].startswith(r"| [x\](y) \<b\>\| \_ | \\input{f} 5% \&")
    )
    assert " ".join(as_latex(table).splitlines()[5].split()) == (
        r"{[}x{]}(y) \textless{}b\textgreater{}\textbar{} \_ & \textbackslash{}input\{f\} 5\% \& "
        "\\$\\textasciicircum{}\\textasciitilde{}\\#\ufffd \\\\"
    )
    assert as_latex(table).splitlines()[:3] == ["% a b", r"\begin{tabular}{lr}", r"\toprule"]
    assert "007" in as_text(Table("", [["h", "i"], ["007", "1.50"]])).splitlines()[1].split()
    assert len(as_text(table).splitlines()) == 3 and "\x1b" not in as_text(table)
