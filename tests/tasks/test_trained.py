"""A run's folder alone writes what the trainer wrote with the data at hand."""

import io
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import nwsil
from nwsil.__main__ import main
from nwsil.data.captions.demo import demo_captions
from nwsil.data.captions.json_lines import write_caption_lines
from nwsil.data.images import extraction
from nwsil.data.images.input_format import Extractor
from nwsil.data.videos import load as videos
from tests.training import tiny


def trained(folder, task, objective="mle", **fields):
    fields = {
        "score_test": False,
        "p__steps": 60,
        "p__batch_size": 16,
        "p__learning_rate": 0.03,
    } | fields
    config = tiny.config_file(folder, task, {"p": objective}, **fields)
    assert main(["train", config, f"--workdir={folder / 'old'}"]) == 0
    run = shutil.move(folder / "old", folder / "run")
    outputs = json.loads((run / "p" / "val_outputs.json").read_text())
    assert len({output["text"] for output in outputs}) > 1
    return run, [output["input"] for output in outputs], [output["text"] for output in outputs]


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("translator"), "translation", buckets=1)


@pytest.fixture
def generate(capsys, monkeypatch):
    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode("utf-16"))))
        capsys.readouterr()
        status = main(["generate", *map(str, arguments)])
        return capsys.readouterr()[bool(status)]

    return run


def test_a_translator_reads_standard_input_and_keeps_blank_lines(translator, generate):
    run, sources, texts = translator
    assert generate(run, stdin="\r\n".join(["", *sources])).splitlines() == ["", *texts]
    assert generate(run) == ""


def test_beams_samples_and_ensembles(translator):
    run, sources, texts = translator
    model = nwsil.load(run / "p")
    for beams in model.candidates(sources[:2], count=4, method="beam"):
        assert len(set(beams)) == 4
        assert [x for _, x in beams] == sorted((x for _, x in beams), reverse=True)
    first, again, other = (
        model.generate(sources[0], count=5, top_p=0.9, seed=n) for n in (0, 0, 1)
    )
    assert first == again != other and len(set(first)) > 1
    assert nwsil.load(run, run).generate(sources) == texts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"count": 2}, "the method beam or sample"),
        ({"beam_size": 2, "count": 3}, "count is 3, but beam_size is 2"),
        ({"method": "greedy", "top_k": 2}, "no use for top_k"),
        ({"top_p": 2}, "top_p must be at most 1"),
        ({"beams": 2}, "Did you mean beam_size"),
        ({"style": "0"}, "has no styles"),
        ({"inputs": [7]}, "Input 1 is 7"),
        ({"inputs": None}, "needs a list of inputs"),
    ],
)
def test_bad_settings_are_refused(translator, settings, message):
    with pytest.raises(nwsil.InputError, match=message):
        nwsil.load(translator[0]).generate(**{"inputs": ["ein Hund"]} | settings)


def test_a_captioner_reads_tags_and_images_and_writes_for_the_coco_server(
    tmp_path, generate, monkeypatch, translator
):
    run, _, texts = trained(tmp_path, "captioning", model__kind="top_down", p__steps=120)
    scenes = demo_captions().splits["val"]
    write_caption_lines(tmp_path, {"val": scenes})
    assert generate(run, tmp_path / "val.jsonl").splitlines()[:16] == texts

    Image.new("RGB", (4, 4)).save(photo := tmp_path / "COCO_val2014_000000000042.jpg")
    monkeypatch.setattr(extraction, "detector", lambda: lambda _: scenes.objects[3])
    assert generate(run, photo, "--format=coco", f"--out={tmp_path / 'out.json'}") == ""
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"image_id": 42, "caption": texts[3]}
    ]
    assert "repeats the id 42" in generate(run, photo, photo)
    assert "runs that are alike" in generate(run, photo, f"--ensemble={translator[0]}")
    assert "neither a run's folder" in generate(tmp_path, photo)


def test_a_captioner_of_features_makes_them_as_they_were_made(tmp_path, generate, monkeypatch):
    data, folder = demo_captions(), tmp_path / "features"
    scenes = [boxes for split in data.splits.values() for boxes in split.objects]
    arrays = [np.isin(data.labels, [box.label for box in boxes]) for boxes in scenes]
    folder.mkdir()
    for name, array in zip(data.ids, arrays, strict=True):
        np.save(folder / f"{name}.npy", array)
    (model := tmp_path / "mine").mkdir()
    (folder / "extractor.json").write_text(json.dumps({"model": str(model), "grid": 1}))
    run, _, texts = trained(tmp_path, "captioning", data__features=str(folder), p__steps=120)
    shutil.rmtree(folder)

    np.savez(tmp_path / "new.npz", garden=arrays[2001], yard=np.ones(len(data.labels)))
    first = json.loads(generate(run, tmp_path / "new.npz", "--format=jsonl").splitlines()[0])
    assert (first["id"], first["text"]) == ("garden", texts[1])
    makers = {Extractor(str(model), 1): lambda _: arrays[2002]}
    monkeypatch.setattr(extraction, "feature_maker", makers.get)
    (tmp_path / "photo.jpg").touch()
    assert nwsil.load(run).generate([tmp_path / "photo.jpg"]) == [texts[2]]
    with pytest.raises(nwsil.InputError, match="have width 3, but the run was trained on"):
        nwsil.load(run).generate([np.ones(3)])


def test_a_video_captioner_reads_actions(tmp_path, generate):
    run, _, texts = trained(tmp_path, "video", p__steps=120)
    data, actions = videos._demo("")
    rows = [
        f"{name},10,{';'.join(f'{x} {10 * a:.6f} {10 * b:.6f}' for x, a, b in actions[name])}"
        for name in data.splits["val"].ids[:16]
    ]
    assert generate(run, stdin="\n".join(["id,length,actions", *rows])).splitlines() == texts


def test_a_restyler_is_told_the_style(tmp_path, generate):
    run, sources, texts = trained(tmp_path, "style", "autoencoder", p__style_weight=0.0)
    model = nwsil.load(run)
    assert model.generate(sources[:16], style=1) + model.generate(sources[16:], style="0") == texts
    assert "Name the style to write in: 0 or 1" in generate(run, stdin="fine")


def test_a_generator_without_inputs_samples(tmp_path, generate):
    run, _, texts = trained(tmp_path, "synthetic", method="mle", max_length=5, p__steps=4)
    assert generate(run, "--count=24").splitlines() == texts
    assert "Give it a count" in generate(run, "-")


@pytest.fixture
def programs(caplog):
    """Counts those that have been compiled, or read from the cache."""
    with jax.log_compiles():
        yield lambda: sum(x.startswith("Compiling") for x in caplog.messages)


def test_a_new_temperature_or_penalty_compiles_nothing(translator, programs):
    model, text = nwsil.load(translator[0]), translator[1][:2]
    cool = model.candidates(text, temperature=0.3, top_p=0.9, repetition_penalty=1.1)
    assert (before := programs())
    assert model.candidates(text, temperature=1.7, top_p=0.8, repetition_penalty=1.2) != cool
    assert programs() == before


def test_up_to_a_thousand_inputs_of_up_to_a_hundred_words_take_six_programs(tmp_path, programs):
    run, sources, _ = trained(tmp_path, "translation", max_length=0)
    model, words, before = nwsil.load(run), " ".join(sources * 3).split(), programs()
    for count in (1, 3, 20, 130, 1000):
        for length in (1, 7, 15, 40, 100)[: 2 if count == 1000 else None]:
            assert len(model.generate([" ".join(words[:length])] * count)) == count
    assert 0 < programs() - before <= 6
