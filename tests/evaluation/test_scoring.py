"""`nwsil score`, and the same from Python."""

import gzip
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor

import nwsil
from nwsil.__main__ import main
from nwsil.data.io.files import read_json_lines
from nwsil.evaluation.metrics import java as java_metrics
from tests.coco_tools import coco_scores, stanford

NGRAMS = "BLEU,ROUGE-L,CIDEr"
OUTPUTS = {3: "A goat's on a hill.", 10: "Two café chairs ||| by a wall", 7: "A red kite.", 8: ""}
REFERENCES = {
    3: ["A goat stands on a hill.", "A white goat on a hill"],
    10: ["Chairs by a wall ||| outside.", "Two chairs near a café"],
    7: ["A red kite in the sky.", "Someone flies a kite."],
    8: ["An empty street.", "A quiet road."],
}
ANNOTATIONS = [
    {"id": 100 * n + name, "image_id": name, "caption": text}
    for name, texts in REFERENCES.items()
    for n, text in enumerate(texts)
]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


FORMS = {
    "coco": {
        "h.json": json.dumps([{"image_id": n, "caption": x} for n, x in OUTPUTS.items()], indent=1),
        "r.json": json.dumps({"images": [], "annotations": ANNOTATIONS}),
    },
    "string ids, reversed, with line breaks": {
        "h.jsonl": lines(
            {"id": str(n), "caption": x.replace(" on ", "\r\non ")}
            for n, x in reversed(OUTPUTS.items())
        ),
        "r.jsonl": lines({"id": float(n), "captions": texts} for n, texts in REFERENCES.items()),
    },
    "by id": {"h": json.dumps(OUTPUTS), "r.json": lines(ANNOTATIONS)},
    "karpathy": {
        "h.json": json.dumps({n: [{"caption": x or None}] for n, x in OUTPUTS.items()}),
        "r.json": json.dumps(
            {
                "images": [
                    {"cocoid": n, "sentences": [{"raw": x} for x in own]}
                    for n, own in REFERENCES.items()
                ]
            }
        ),
    },
    "lines": {
        "h.txt": "".join(f"{x}\n" for x in OUTPUTS.values()),
        **{f"r{n}.txt": "\n".join(own[n] for own in REFERENCES.values()) for n in (0, 1)},
    },
}
SAVINGS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: (text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Runs the command on `{name: text}`. Names that start with r are references."""
    monkeypatch.chdir(tmp_path)

    def run(files, *flags, save=SAVINGS["plain"]):
        for name, text in files.items():
            (tmp_path / name).write_bytes(save(text))
        named = [f"--{'references' if x[0] == 'r' else 'hypotheses'}={x}" for x in files]
        status = main(["score", *named, f"--metrics={NGRAMS}", "--json", *flags])
        out, errors = capsys.readouterr()
        assert status in (0, 2)
        return errors if status else json.loads(out)

    return run


def tokenised(texts, cut=None):
    flat = [text for group in texts.values() for text in group]
    words = iter(cut(flat) if cut else map(nwsil.tokenize, flat))
    return {name: [" ".join(next(words)) for _ in group] for name, group in texts.items()}


TRUTHS, RESULTS = tokenised(REFERENCES), tokenised({n: [x] for n, x in OUTPUTS.items()})


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_and_way_of_saving_gives_the_coco_tools_scores(score, form, saving):
    found = score(FORMS[form], save=SAVINGS[saving])
    assert found["metrics"] == pytest.approx(coco_scores(TRUTHS, RESULTS))
    assert found["items"] == 4
    assert "1 output(s) are empty" in found["notes"][0]


@pytest.mark.parametrize("name", ["thumb", "coco"])
def test_raw_captions_score_as_with_the_java_tokenizer(real_data, name):
    if name == "thumb":
        folder = real_data / "human" / "thumb"
        groups = {x["seg_id"]: x["refs"] for x in read_json_lines(folder / "references.jsonl")}
        items = [
            (x["hyp"], groups[x["seg_id"]]) for x in read_json_lines(folder / "judgements.jsonl")
        ]
    else:
        records = read_json_lines(real_data / "coco" / "test.jsonl.gz")
        items = [(x["captions"][0], x["captions"][1:]) for x in records]
    texts = {n: [output, *group] for n, (output, group) in enumerate(items)}
    theirs, ours = tokenised(texts, stanford), tokenised(texts)
    same = np.concatenate([np.array(ours[n]) == theirs[n] for n in texts])
    expected = coco_scores(
        *({n: x[part] for n, x in theirs.items()} for part in (slice(1, None), slice(1)))
    )
    found = nwsil.score(*zip(*items, strict=True), metrics=NGRAMS).metrics
    gap = max(abs(found[metric] - expected[metric]) for metric in found)
    print(f"{name}: {same.sum()} of {same.size} cut identically, largest difference {gap:.4f}")
    assert same.mean() >= 0.995
    assert found == pytest.approx(expected, abs=0.05)


def test_an_empty_output_scores_zero_and_stays_in_the_mean(score, tmp_path):
    found = score(FORMS["coco"], "--metrics=default", "--per-item=items.jsonl")
    items = list(read_json_lines(tmp_path / "items.jsonl"))
    assert items[3] == {"id": "8"} | dict.fromkeys(found["metrics"], 0)
    assert items == nwsil.score(OUTPUTS, REFERENCES).items
    for name in ("CIDEr", "ROUGE-L", "Wasserstein", "Wasserstein-Pooled"):
        assert found["metrics"][name] == pytest.approx(sum(item[name] for item in items) / 4)
        assert min(item[name] for item in items[:3]) > 0


def test_one_image_needs_a_stored_table_and_then_scores_as_among_all(score, tmp_path):
    whole = score(FORMS["coco"], "--save-idf=table.json")
    settings = {"metrics": "CIDEr,Wasserstein-IDF"}
    alone = nwsil.score(OUTPUTS[7], REFERENCES[7], **settings)
    assert alone.metrics["CIDEr"] == 0
    assert "CIDEr is 0" in alone.notes[0]
    stored = nwsil.score(OUTPUTS[7], REFERENCES[7], idf=tmp_path / "table.json", **settings)
    among_all = nwsil.score(OUTPUTS, REFERENCES, **settings).items[2]
    assert {"id": "7"} | stored.metrics == pytest.approx(among_all, abs=1e-3)
    assert not stored.notes
    assert "idf:table-" in stored.signature and "idf:references" in whole["signature"]


def test_nested_wasserstein_prefers_outputs_that_cover_the_references():
    references = [["a goat on a hill", "a kite in the sky"]]
    varied, alike = (
        nwsil.score([outputs], references, metrics="Wasserstein,Nested-Wasserstein").metrics
        for outputs in (references[0], references[0][:1] * 2)
    )
    assert varied["Wasserstein"] == pytest.approx(alike["Wasserstein"], abs=0.01)
    assert varied["Nested-Wasserstein"] == pytest.approx(100, abs=0.1)
    assert alike["Nested-Wasserstein"] == pytest.approx(alike["Wasserstein"], abs=0.01)


def test_the_scorer_stands_in_for_pycocoevalcaps():
    theirs = {"CIDEr": Cider(), "BLEU": Bleu(4)}
    for name, scorer in theirs.items():
        ours, expected = (x.compute_score(TRUTHS, RESULTS) for x in (nwsil.Scorer(name), scorer))
        for part in (0, 1):
            np.testing.assert_allclose(ours[part], expected[part], atol=1e-12)
        assert nwsil.Scorer(name).method() == name


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"h.json": '{"3": "a", "7": "b"}'}, "it lacks 2 id(s): 10, 8. Add the outputs"),
        ({"h.json": json.dumps(OUTPUTS | {9: "x"})}, "no references for 1 id(s): 9"),
        ({"h.json": '{"3": "a", "3": "b"}'}, "h.json repeats 1 id(s): 3"),
        ({"h.json": json.dumps(ANNOTATIONS)}, "repeats 4 id(s): 3, 10, 7, ..."),
        ({"h.json": json.dumps(OUTPUTS | {3: ["a b", "b"]})}, "item 10 has 1 outputs, but item 3"),
        ({"h.json": '[{"id": 3, "words": "a"}]'}, "entry 1: no column holds the outputs"),
        ({"h.json": '[{"id": 3, "caption": 5}]'}, "a caption is 5"),
        ({"h.jsonl": '{"id": 3, "text": ""}\n{"text": ""}'}, 'line 2 has no "id"'),
        ({"h.json": '[{"id": 3, "capt'}, "It ends too early"),
        ({"h.json": ""}, "is empty"),
        ({"h.txt": "a\nb", "r.json": '{"2": "a", "1": "b"}'}, "Only one of them has ids"),
        ({"h.json": '[["a", "dog"]]', "r.txt": "a dog"}, "holds lists of words"),
        ({"h.xlsx": "PK"}, "as a workbook"),
        ({"h.txt": "a\nb\nc\nd\n"}, "Only one of them has ids"),
        ({"h.txt": "a\nb\n", "r.txt": "a\nb\nc\n"}, "h.txt has 2 lines, but r.txt has 3"),
        ({"h.txt": "a\nb\n", "r.txt": "a\n\n\n"}, "h.txt has 2 lines, but r.txt has 1"),
        ({"h.txt": "a\nb", "r.txt": "a\nb", "r2.txt": "a"}, "r2.txt has 1 lines, but r.txt has 2"),
        ({"h.txt": "a\nb", "r.txt": "\nb"}, "no words for 1 line(s): 1"),
        ({"h.txt": "a " * 10_001, "r.txt": "a"}, "h.txt, line 1 has 10,001 words"),
        ({"h.txt": "a", "r.json": json.dumps([["a"] * 201])}, "has 201 captions"),
        ({"h.json": '{"3": "a"}', "r.jsonl": lines([{"id": 3, "refs": ["a"]}] * 2)}, "repeats 1"),
    ],
)
def test_files_that_do_not_match_are_refused_with_counts_and_examples(score, files, message):
    references = {} if len(files) > 1 else {"r.json": FORMS["coco"]["r.json"]}
    assert message in score(files | references)


def test_a_subset_is_scored_only_when_asked_for(score):
    found = score(
        FORMS["coco"] | {"h.json": json.dumps({3: OUTPUTS[3], 7: OUTPUTS[7]})}, "--subset"
    )
    kept = ({name: texts[name] for name in (3, 7)} for texts in (TRUTHS, RESULTS))
    assert found["metrics"] == pytest.approx(coco_scores(*kept))


def test_flags_are_checked_and_no_input_is_overwritten(score):
    assert "There is no metric 'blue'" in score(FORMS["coco"], "--metrics=blue")
    assert "is not an IDF table" in score(FORMS["coco"], "--idf=r.json")
    assert "would replace an input" in score(FORMS["coco"], "--per-item=./h.json")


def test_outputs_can_come_from_standard_input(score, monkeypatch):
    files = dict(FORMS["lines"])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(files.pop("h.txt").encode())))
    assert score(files, "--hypotheses=-") == score(FORMS["lines"])


def test_scoring_does_not_load_jax():
    program = "import sys, nwsil; nwsil.score('a', 'a'); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_meteor_comes_from_its_own_program_and_survives_its_separator():
    found = nwsil.score(
        ["a red kite", "x ||| y"], [["a red kite"], ["x ||| y"]], metrics="METEOR", tokenize=False
    )
    assert [item["METEOR"] for item in found.items] == [100, 100]


def test_a_missing_or_failing_java_is_explained(score, monkeypatch):
    def fail(*_):
        raise BrokenPipeError

    monkeypatch.setattr("shutil.which", lambda _: None)
    assert "METEOR needs Java" in score(FORMS["coco"], "--metrics=METEOR")
    monkeypatch.setattr("shutil.which", lambda _: "java")
    monkeypatch.setattr(java_metrics, "_SPICE_MODELS", "absent.jar")
    assert "Download them once" in score(FORMS["coco"], "--metrics=SPICE")
    for name in ("__init__", "__del__"):
        monkeypatch.setattr(Meteor, name, lambda _: None)
    monkeypatch.setattr(Meteor, "compute_score", fail)
    assert "The Java program of METEOR failed" in score(FORMS["coco"], "--metrics=METEOR")
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert "pip install pycocoevalcap" in score(FORMS["coco"], "--metrics=SPICE")


def test_spice_gives_its_f_score(score, monkeypatch):
    from pycocoevalcap.spice.spice import Spice

    each = [{"All": {"f": value, "pr": 1.0}} for value in (0.5, 0.25, 0.25, float("nan"))]
    monkeypatch.setattr(java_metrics, "check_installed", lambda _: None)
    monkeypatch.setattr(Spice, "__init__", lambda _: None)  # It would download its models.
    monkeypatch.setattr(Spice, "compute_score", lambda *_: (0.25, each))
    found = nwsil.score(OUTPUTS, REFERENCES, metrics="SPICE")
    assert [item["SPICE"] for item in found.items] == [50, 25, 25, 0]
