# ruff: noqa: RUF001  (These are other scripts' letters and punctuation.)
import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

import nwsil
from nwsil.__main__ import main
from nwsil.data.tokenizers.languages import WordRules
from nwsil.evaluation.fonts import fonts_for
from nwsil.tasks.captions.pipeline import stored_tokenisation
from tests.coco_tools import stanford
from tests.training import tiny

SPACED = [
    "छोटी-छोटी बिल्लियाँ छत पर सो रही हैं।",
    "একটি কুকুর মাঠে দৌড়াচ্ছে।",
    "ஒரு பூனை கூரையில் தூங்குகிறது.",
    "ఒక పిల్లి నిద్రపోతోంది.",
    "એક બિલાડી સૂઈ રહી છે.",
    "قِطَّةٌ تَنَامُ، عَلَى السَّطْحِ؟",
    "חָתוּל יָשֵׁן עַל הַגַּג.",
    "İzmir'de İki kedi uyuyor.",
    "Кошка спит на крыше, а пёс - нет.",
    "Μια γάτα κοιμάται.",
    "ድመት ተኝታለች።",
    "고양이가 지붕에서 잔다.",
    "Con mèo đang ngủ trên mái nhà.",
    "C'est l'été, et il n'est qu'à l'heure qu'il aime.",
    "Ein Schild sagt „Halt“.",
    "a <unk> sleeps -lrb- here -rrb-",
]
THAI, CHINESE = "น้ำแข็งกำลังละลายที่นี่", "老人在河边钓鱼，孩子在放风筝。"


def test_spaced_scripts_are_cut_as_the_coco_tools_cut_them():
    texts = [unicodedata.normalize("NFC", text) for text in SPACED]
    assert list(map(nwsil.tokenize, texts)) == stanford(texts)


@pytest.mark.parametrize(
    "text", [*SPACED, THAI, CHINESE, "ಬೆಕ್ಕು ಮಲಗಿದೆ", "ねこがねている", "ကြောင်အိပ်နေသည်"]
)
def test_no_word_begins_with_a_mark_and_cutting_again_changes_nothing(text):
    words, how = nwsil.tokenize(text), WordRules.of([text])
    assert len(words) > 1 and not [x for x in words if unicodedata.category(x[0])[0] == "M"]
    assert how.words(how.joined(words)) == words or "'" in text


def test_scripts_without_spaces_are_cut_into_characters():
    assert nwsil.tokenize(THAI)[:3] == ["น้ำ", "แ", "ข็"]
    assert nwsil.tokenize("我有2个iPhone。") == ["我", "有", "2", "个", "iphone"]
    assert nwsil.tokenize("老人 在 河边 钓鱼") == ["老人", "在", "河边", "钓鱼"]  # Already words.
    assert len(nwsil.tokenize("老人 在 河边", language="zh")) == 5
    found = nwsil.score(["厨师正切着胡萝卜。", CHINESE], [CHINESE] * 2)
    assert "tok:coco+char" in found.signature
    assert found.items[0]["BLEU-1"] < 1e-6 and found.items[0]["Wasserstein"] < 20
    assert "few spaces" in str(nwsil.score(CHINESE, CHINESE, metrics="BLEU", tokenize=False).notes)
    with pytest.raises(nwsil.InputError, match="Write its code"):
        nwsil.score("a", "a", language="Chinese")


@pytest.mark.parametrize(("text", "language"), [(THAI, ""), (THAI, "th"), (CHINESE, "cmn")])
def test_a_perfect_output_scores_100_in_any_script(text, language):
    found = nwsil.score(text, text, metrics="sacreBLEU,chrF,ROUGE-2,BLEU-4", language=language)
    assert list(found.metrics.values()) == pytest.approx([100] * 4)


def test_an_unknown_word_matches_nothing():
    names = "BLEU-1,ROUGE-L,ROUGE-1,Wasserstein"
    for unknown in ("<unk>", "<UNK>"):
        found = nwsil.score(f"one {unknown} swims here", "one <unk> swims here", metrics=names)
        assert list(found.metrics.values()) == pytest.approx([75] * 4, abs=0.1)
    assert nwsil.explain("<unk>", "<unk>").score == 0


def test_a_picture_names_the_font_that_it_lacks(caplog, monkeypatch):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    assert fonts_for(["Кошка", "é"]) == ["DejaVu Sans"] and not caplog.text
    nwsil.explain("बिल्ली", "बिल्ली")._repr_png_()
    assert "Install Noto Sans Devanagari" in caplog.text


def test_a_picture_uses_an_installed_font_that_has_its_letters(caplog, monkeypatch):
    import matplotlib

    stix = Path(matplotlib.get_data_path(), "fonts", "ttf", "STIXGeneral.ttf")
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [str(stix)])
    assert fonts_for(["\U0001d49c"]) == ["DejaVu Sans", "STIXGeneral"] and not caplog.text


def test_a_model_serves_as_vectors():
    folder = Path(__file__).parents[1] / "pretrained" / "models"
    with np.load(folder / "bert" / "expected.npz") as expected:
        words, means = expected["words"].tolist(), expected["means"]
    unit = means / np.linalg.norm(means, axis=1, keepdims=True)
    np.testing.assert_allclose(nwsil.word_vectors(words, folder / "bert"), unit, atol=1e-5)
    found = nwsil.score(*words[:2], metrics="Wasserstein", vectors=folder / "bert")
    assert found.metrics["Wasserstein"] == pytest.approx(100 * unit[0] @ unit[1], abs=1e-3)
    assert nwsil.word_vectors(["hotel"], folder / "llama").shape == (1, 16)
    with pytest.raises(nwsil.InputError, match="Cannot load the model nobody/nothing"):
        nwsil.word_vectors(["a"], "nobody/nothing")


def test_an_entry_whose_word_is_a_space_is_passed_over(tmp_path):
    (path := tmp_path / "v.vec").write_text("  0 0 1\nelk 1 0 0\ndeer 0.6 0.8 0\n  0 1 0\n")
    elk, deer = nwsil.word_vectors(["elk", "deer"], path)
    assert elk @ deer == pytest.approx(0.6)


OUTPUTS = ["The T-shirt isn't red at all.", "A dog runs by the sea.", "A dog runs by the sea."]
REFERENCES = [["the t-shirt is red", "A red shirt."], ["A dog runs by the lake."], ["Dogs run."]]
PAPER = "sacreBLEU,chrF,ROUGE-1,ROUGE-2,Distinct,Distinct-1,Self-BLEU"


def test_the_metrics_of_a_paper_are_their_libraries(tmp_path, capsys):
    streams = [[group[0] for group in REFERENCES], [REFERENCES[0][1], None, None]]
    rouge = [
        RougeScorer(["rouge1", "rouge2"]).score_multi(*x)
        for x in zip(REFERENCES, OUTPUTS, strict=True)
    ]
    expected = [
        sacrebleu.corpus_bleu(OUTPUTS, streams).score,
        sacrebleu.corpus_chrf(OUTPUTS, streams).score,
    ]
    expected += [100 * np.mean([x[name].fmeasure for x in rouge]) for name in ("rouge1", "rouge2")]
    expected += [
        200 / 3,
        1200 / 19,
        100 * nwsil.self_bleu(list(map(nwsil.tokenize, OUTPUTS)))[:, 3].mean(),
    ]
    assert list(nwsil.score(OUTPUTS, REFERENCES, metrics=PAPER).metrics.values()) == pytest.approx(
        expected
    )

    for name, content in {"out": OUTPUTS, "refs": REFERENCES}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    files = f"{tmp_path}/out.json", f"--references={tmp_path}/refs.json"
    assert main(["compare", *files, f"--metrics={PAPER}", "--json"]) == 0
    (system,) = json.loads(capsys.readouterr().out)["systems"]
    assert [x["mean"] for x in system["metrics"].values()] == pytest.approx(expected)


def test_a_run_is_compared_by_metrics_that_it_did_not_store(capsys):
    run = Path(__file__).parents[1] / "formats" / "version-1" / "mle"
    assert main(["compare", str(run), "--metrics=CIDEr,chrF", "--json"]) == 0
    (system,) = json.loads(capsys.readouterr().out)["systems"]
    records = json.loads((run / "val_outputs.json").read_text())
    expected = nwsil.score(records, records, metrics="chrF").metrics["chrF"]
    assert system["metrics"]["chrF"]["mean"] == pytest.approx(expected)


def test_an_idf_table_records_its_tokenisation(tmp_path):
    (table := nwsil.idf_table(REFERENCES)).save(path := tmp_path / "idf.json")
    whole = nwsil.score(OUTPUTS, REFERENCES, metrics="CIDEr").items[1]["CIDEr"]
    path.with_stem("old").write_text(
        json.dumps({"format_version": 1, "items": 3, "frequencies": table.frequencies})
    )
    for idf in (table, path, path.with_stem("old")):
        found = nwsil.score(OUTPUTS[1], REFERENCES[1], metrics="CIDEr", idf=idf)
        assert (found.metrics["CIDEr"], found.notes) == (pytest.approx(whole), [])
    assert "has tok:coco, and" in nwsil.score("a", "a", idf=path, tokenize=False).notes[0]
    assert "these 3 item(s)" in nwsil.score(OUTPUTS * 20, REFERENCES * 20).notes[0]


@pytest.mark.parametrize(
    "captions", [["लाल नाव (नदी) में है", "नीली पतंग छत पर है"], ["红船在河里。", "风筝在天上。"]]
)
def test_a_captioner_writes_its_script_and_scores_as_its_outputs_do(captions, tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        rows = (
            {
                "id": f"{split}{n}",
                "captions": [f"{captions[n % 2]} x{number}y{n}"],
                "objects": [{"label": n % 2, "box": [0.5] * 4}],
            }
            for n in range(8)
        )
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fields = {"data__dir": str(tmp_path), "data__min_count": 2, "mle__steps": 60}
    config = tiny.config_file(
        tmp_path, "captioning", {"mle": "mle"}, decode__allow_unknown=True, **fields
    )
    run = tmp_path / "run"
    assert main(["train", config, f"--workdir={run}"]) == 0
    records = json.loads((run / "mle" / "test_outputs.json").read_text())
    assert records[1]["text"] == f"{captions[1].removesuffix('。')} <unk>"
    again, own = nwsil.score(records, records).metrics, tiny.results(run)["phases"]["mle"]["test"]
    shared = again.keys() & own.keys()
    assert {x: again[x] for x in shared} == pytest.approx({x: own[x] for x in shared}, abs=1e-3)


def test_a_released_run_keeps_its_tokenisation(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "formats" / "version-1", tmp_path / "run")
    assert stored_tokenisation(run).words("नाव <unk>") == ["न", "ा", "व", "<", "unk", ">"]
