"""From a folder of photographs, as people have them, to captions and a report."""

import base64
import io
import itertools
import json
import re

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

import nwsil
from nwsil.__main__ import main
from nwsil.config import check_config, load_config
from nwsil.data.images.copies import has_copy, nearest
from nwsil.errors import InputError
from nwsil.tasks.captions import photographs
from nwsil.tasks.registry import load_sized

SPLITS = {"train": range(20), "val": range(20, 24), "test": range(24, 28)}
COLOURS = list(itertools.product(range(0, 256, 51), repeat=3))[1::7]


def draw(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (24, 16), COLOURS[number]).save(path, lossless=True)


def caption(number):
    return f"Picture No. {number}, by Ann."


def hugging_face(folder):
    """Each split numbers its own files."""
    for split, numbers in SPLITS.items():
        rows = ["file_name,text"]
        for place, number in enumerate(numbers):
            draw(folder / split / "pictures" / f"{place}.png", number)
            rows.append(f'pictures/{place}.png,"{caption(number)}"')
        (folder / split / "metadata.csv").write_text("\n".join(rows))


def with_ids_of_its_own(folder):
    rows = []
    for split, number in ((x, n) for x in SPLITS for n in SPLITS[x]):
        draw(folder / "a" / f"p{number}.WEBP", number)
        name = {"id": 900 + number, "file_name": f"a\\p{number}.WEBP"}
        rows.append(json.dumps(name | {"caption": caption(number), "split": split}))
    (folder / "metadata.jsonl").write_text("\n".join(rows))


def text_beside(folder):
    for split, number in ((x, n) for x in SPLITS for n in SPLITS[x]):
        draw(path := folder / split.upper() / f"p.{number}.png", number)
        path.with_suffix(".txt").write_text(f"\n{caption(number)}\r\n")


def flickr(folder):
    (texts := folder / "Flickr8k_text").mkdir()
    lines = [f"{n}_a.png#0\t{caption(n)}" for n in range(29)] + ["gone.jpg.1#0\tNo image."]
    for name in ("Flickr8k.token.txt", "Flickr8k.lemma.token.txt", "ExpertAnnotations.txt"):
        (texts / name).write_text("\n".join(lines))
    for word, numbers in zip(("train", "dev", "test"), SPLITS.values(), strict=True):
        (texts / f"Flickr_8k.{word}Images.txt").write_text("".join(f"{n}_a.png\n" for n in numbers))
    for number in range(29):
        draw(folder / "Flicker8k_Dataset" / f"{number}_a.png", number)


def karpathy(folder):
    images = []
    for split, number in ((x, n) for x in SPLITS for n in SPLITS[x]):
        draw(folder / "val2014" / (name := f"COCO_val2014_{number:012}.png"), number)
        entry = {"filepath": "val2014", "filename": name, "split": split, "cocoid": number}
        images.append(entry | {"imgid": 50 - number, "sentences": [{"raw": caption(number)}]})
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images}))


def coco_layout(folder):
    for split, numbers in SPLITS.items():
        content = {
            "images": [{"id": n, "file_name": f"x{99 - n}.png"} for n in numbers],
            "annotations": [{"id": 70 + n, "image_id": n, "caption": caption(n)} for n in numbers],
        }
        (folder / f"captions_{split}.json").write_text(json.dumps(content))
        for number in numbers:
            draw(folder / "images" / f"x{99 - number}.png", number)


def read(folder):
    found = photographs.find_photographs(str(folder), "", "", needed=True)
    return photographs.encoded(found, photographs.new_encoder(found, "colours", 5))


@pytest.mark.parametrize(
    "write", [hugging_face, with_ids_of_its_own, text_beside, flickr, karpathy, coco_layout]
)
def test_every_layout_gives_each_photograph_its_caption_and_its_split(write, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    write(folder)
    found = read(folder)
    for split, numbers in SPLITS.items():
        pairs = zip(found.files[split], found.data.splits[split].captions, strict=True)
        by_colour = {Image.open(path).getpixel((0, 0)): captions for path, captions in pairs}
        assert by_colour == {COLOURS[n]: [caption(n)] for n in numbers}
    assert found.data.notice == found.data.cut == ""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    with_ids_of_its_own(folder)
    return folder


def test_one_damaged_image_is_named_and_many_stop_the_run(folder, caplog):
    (folder / "a" / "p3.WEBP").write_bytes(b"RIFF")
    found = read(folder)
    assert len(found.files["train"]) == 19 and "p3.WEBP" in caplog.text
    assert found.data.notice == "Skipped 1 missing or damaged image(s)."
    (folder / "a" / "p4.WEBP").unlink()
    with pytest.raises(InputError, match=r"2 of the 28 images .* no image 904"):
        read(folder)


def test_a_copy_of_a_held_out_image_is_not_trained_on(folder):
    Image.open(folder / "a" / "p25.WEBP").resize((50, 50)).save(folder / "a" / "p3.WEBP", "PNG")
    (folder / "a" / "p20.WEBP").write_bytes((folder / "a" / "p26.WEBP").read_bytes())
    found = read(folder)
    assert [len(found.files[split]) for split in SPLITS] == [19, 3, 4]
    assert found.data.notice == "Left out copies of held-out images: 2 image(s): 903, 920."


def test_the_nearest_summaries_are_what_brute_force_finds():
    some, others = 1000 + np.random.default_rng(0).normal(size=(2, 50, 8)).astype(np.float32)
    expected = np.linalg.norm(some[:, None] - others, axis=2)
    places, distances = nearest(some, others)
    np.testing.assert_array_equal(places, expected.argmin(1))
    np.testing.assert_allclose(distances, expected.min(1), atol=1e-3)


def test_of_two_photographs_that_an_encoder_finds_close_only_the_copy_is_one(tmp_path):
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    paths = [tmp_path / "smaller.jpg", tmp_path / "another.jpg", portrait]
    Image.open(portrait).resize((150, 150)).save(paths[0], quality=60)
    Image.open(portrait).crop((60, 60, 512, 600)).save(paths[1])
    summaries = np.array([[0.3], [-0.3], [0.0], [9.0]])
    assert has_copy([*paths, portrait], summaries, 2).tolist() == [True, False]


def test_coco_wsil_reads_pixels_only_where_it_finds_the_captions_images(folder, monkeypatch):
    monkeypatch.setattr("nwsil.tasks.captions.encoders.SIGLIP", "colours")

    def form(**fields):
        fields = {
            "data.dir": str(folder),
            "data.min_count": "1",
            "wsil.min_references": "1",
        } | fields
        return load_sized(check_config(load_config("coco_wsil", fields)))[0].pipeline.form

    assert form().has_summary
    with pytest.raises(InputError, match="no objects to make tags from"):
        form(**{"data.encoder": "none"})
    elsewhere = (folder / "a").rename(folder.with_name("elsewhere"))
    draw(folder / "a_plot.png", 0)
    with pytest.raises(InputError, match="no objects to make tags from"):
        form()
    assert form(**{"data.images": str(elsewhere)}).has_summary


def test_too_few_photographs_are_warned_of(folder, caplog):
    fields = {"data.dir": str(folder), "data.encoder": "colours"}
    task, _, phases = load_sized(check_config(load_config("photo_wsil", fields)))
    assert "learns little from 20 images" in task.notice and task.notice in caplog.text
    assert sum(name.endswith(".WEBP") for name in task.file_digests) == 28
    assert phases["wsil"].min_references == 1 and 0 < phases["wsil"].steps < phases["mle"].steps
    assert [x.references for x in task.fed("train")] == [[caption(n)] for n in SPLITS["train"]]


def test_from_photographs_to_captions_and_a_report(tmp_path, capsys, caplog):
    """A red or a blue square on the left, and a green or a yellow one on the right."""
    rng, rows = np.random.default_rng(0), ["file_name,caption"]
    (folder := tmp_path / "photos").mkdir()

    def scene(path, left, right):
        picture = Image.fromarray(rng.choice(np.uint8([0, 102, 153, 255]), (4, 4, 3)))
        picture.paste(left, (0, 0, 2, 2))
        picture.paste(right, (2, 0, 4, 2))
        picture.save(path)
        return f"Look: {left.title()}, then {right}!"

    for number in range(160):
        colours = ["red", "blue"][number % 2], ["green", "yellow"][number // 2 % 2]
        rows.append(f'{number}.png,"{scene(folder / f"{number}.png", *colours)}"')
    (folder / "metadata.csv").write_text("\n".join(rows))
    fields = {"data.dir": folder, "data.encoder": "colours", "data.max_regions": 5}
    fields |= {"model.hidden_size": 16, "model.embedding_size": 8, "model.attention_size": 8}
    fields |= {"mle.steps": 300, "mle.batch_size": 8, "mle.learning_rate": 0.02}
    fields |= {"model.dropout": 0, "wsil.steps": 2, "wsil.batch_size": 2, "decode.method": "greedy"}
    command = ["train", "--config=photo_wsil", f"--workdir={(run := tmp_path / 'run')}"]
    command += [f"--config.{name}={value}" for name, value in fields.items()]
    assert main(command) == 0
    assert "hardly follow" not in capsys.readouterr().err
    outputs = json.loads((run / "wsil" / "test_outputs.json").read_text())
    again = nwsil.score(
        [x["text"] for x in outputs], [x["references"] for x in outputs], metrics="CIDEr"
    )
    assert nwsil.load(run).results["phases"]["wsil"]["test"]["CIDEr"] == pytest.approx(
        again.metrics["CIDEr"]
    )

    expected = [
        scene(tmp_path / "a.png", "blue", "green"),
        scene(tmp_path / "b.png", "red", "yellow"),
    ]
    assert main(["generate", str(run), str(tmp_path / "a.png"), str(tmp_path / "b.png")]) == 0
    assert capsys.readouterr().out.splitlines() == expected

    pictures = json.loads((run / "wsil" / "test_pictures.json").read_text())["pictures"]
    for output in outputs:
        words = pictures[output["id"]]["words"]
        assert [x["word"] for x in words] == output["text"].split()
        np.testing.assert_allclose([sum(x["cells"]) for x in words], 1, atol=0.01)
    assert main(["report", str(run), "--examples=2", f"--out={tmp_path / 'page.html'}"]) == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    shown = re.findall(r'<img src="data:image/jpeg;base64,([^"]+)" alt="image ([^"]+)"', page)
    assert len(shown) == 2 and page.count("<figure>") == 2 * 4
    for content, name in shown:
        corner = Image.open(io.BytesIO(base64.b64decode(content))).getpixel((20, 20))
        np.testing.assert_allclose(corner, Image.open(folder / name).getpixel((0, 0)), atol=8)

    path = run / "wsil" / "val_outputs.json"
    path.write_text(json.dumps([x | {"text": expected[0]} for x in json.loads(path.read_text())]))
    texts = {name: str(value) for name, value in fields.items()}
    check_config(load_config("photo_wsil", texts)).load_task().finish(run)
    assert "The captions hardly follow their images" in caplog.text

    draw(folder / outputs[0]["id"], 0)
    assert main(command) == 2
    assert "images" in capsys.readouterr().err.splitlines()[-1]


def test_captions_that_are_all_blank_are_refused(tmp_path):
    draw(tmp_path / "a.png", 0)
    (tmp_path / "a.txt").write_text("\n")
    with pytest.raises(InputError, match=r"No image of .* has a caption"):
        read(tmp_path)
