"""SmolVLM beside transformers' own: untouched, fine-tuned and exported."""

import json
import shutil

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

import nwsil
from nwsil.__main__ import main
from nwsil.config import check_config, load_config
from nwsil.data.pretrained.image_prompt import image_prompt
from nwsil.errors import InputError
from nwsil.runs.results import UNTOUCHED
from nwsil.tasks.captions.encoders import find_encoder
from nwsil.tasks.captions.photo_task import SMOLVLM
from nwsil.tasks.registry import load_sized
from nwsil.training.pretrained import PretrainedSettings, find_origin
from tests.pretrained.ours import MODELS

PROMPT = "Describe the image in one short sentence."
END = "<end_of_utterance>"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% if m.content is string %} {{ m.content }}{% else %}"
    "{% for x in m.content %}{{ x.text if x.type == 'text' else '<image>' }}{% endfor %}{% endif %}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
COLOURS = ["red", "blue", "green"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS / "llama")
    tokenizer.add_tokens(["<global-img>"], special_tokens=True)
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 70}, max_image_size={"longest_edge": 32}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, 4, chat_template=TEMPLATE)
    tokenizer.eos_token = tokenizer.pad_token = END
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.Idefics3Config(
        vision_config=sizes | {"hidden_size": 8, "image_size": 32, "patch_size": 8},
        text_config=sizes | {"hidden_size": 16, "vocab_size": len(tokenizer), "eos_token_id": None},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    torch.manual_seed(0)
    model = transformers.Idefics3ForConditionalGeneration(config)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder := tmp_path_factory.mktemp("tiny"))
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(30):
        size, colour = tuple(rng.integers(20, 90, 2).tolist()), COLOURS[number % 3]
        noise = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype="u1")).resize(size)
        Image.blend(Image.new("RGB", size, colour), noise, 0.3).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"It is {colour}.\nA {colour} one.")
    return folder


def of_transformers(name, paths, adapter=None, processing=(), **decode):
    """Each image's vectors and caption, and the ids of its prompt."""
    import peft
    import torch
    import transformers

    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype="float32")
    tower = model.model
    model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
    processor = transformers.Idefics3Processor.from_pretrained(adapter or name, **dict(processing))
    content = [{"type": "image"}, {"type": "text", "text": PROMPT}]
    chat = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    vectors, captions = [], []
    tower.connector.register_forward_hook(lambda *x: vectors.append(x[-1][0].numpy()))
    for path in paths:
        inputs = processor(text=text, images=[Image.open(path)], return_tensors="pt")
        with torch.inference_mode():
            ids = model.generate(**inputs, **decode)[0, inputs.input_ids.shape[1] :]
        captions.append(processor.decode(ids, skip_special_tokens=True).removeprefix(" "))
    return np.array(vectors), captions, inputs.input_ids[0].tolist()


def fields_of(model, photos, **more):
    fields = {"model.pretrained": model, "data.dir": photos, "decode.method": "greedy"}
    fields |= {"score_test": False, "wsil.steps": 2, "wsil.batch_size": 2, "mle.select_by": "NLL"}
    for phase in ("mle", "smooth"):
        fields |= {f"{phase}.steps": 80, f"{phase}.batch_size": 4, f"{phase}.learning_rate": 0.02}
    return {name: str(value) for name, value in (fields | more).items()}


def test_whole_fine_tuning_learns_and_exports_the_same_captions(tiny, photos, tmp_path):
    run = nwsil.train("photo_wsil", fields_of(tiny, photos), workdir=tmp_path / "run")
    paths = [photos / f"{number}.png" for number in range(3)]
    captions = run.generate(paths)
    assert [colour in text for colour, text in zip(COLOURS, captions, strict=True)] == [True] * 3
    untouched, tuned = run.results["baselines"][UNTOUCHED], run.results["phases"]["mle"]
    assert untouched["val"]["NLL"] > 4 * tuned["val"]["NLL"]
    assert main(["export", str(tmp_path / "run"), f"--out={tmp_path / 'out'}"]) == 0
    vectors, expected, _ = of_transformers(tmp_path / "out", paths)
    assert captions == expected
    found = np.array(list(find_encoder(str(tiny), 2).features(paths)))
    np.testing.assert_allclose(found[:, 1:], vectors, atol=1e-4)


def test_lora_with_smoothing_exports_an_adapter(tiny, photos, tmp_path, recwarn):
    more = {"phases": "smooth", "smooth.loss": "tok-seq-lazy-cider-refs", "model.lora_rank": 4}
    fields = fields_of(tiny, photos, **more, **{"smooth.steps": 10, "smooth.token.tau": 0.09})
    run = nwsil.train("photo_wsil", fields, workdir=tmp_path / "run")
    assert main(["export", str(tmp_path / "run"), "--adapter", f"--out={tmp_path / 'out'}"]) == 0
    paths = [photos / "0.png", photos / "1.png"]
    decode = json.loads((tmp_path / "out" / "generation_config.json").read_text())
    assert run.generate(paths) == of_transformers(tiny, paths, tmp_path / "out", **decode)[1]
    assert not [x for x in recwarn if "missing adapter keys" in str(x.message)]

    later = load_config("photo_wsil", {"init_from": str(tmp_path / "run"), "data.dir": "demo"})
    assert (later.model.pretrained, later.model.lora_rank) == (str(tiny), 4)


@pytest.mark.parametrize("writes_bos", [False, True])
def test_the_prompt_has_one_bos_as_the_processor_gives_it(tiny, photos, tmp_path, writes_bos):
    import transformers

    processor = transformers.Idefics3Processor.from_pretrained(tiny)
    processor.tokenizer.bos_token = processor.tokenizer.convert_ids_to_tokens(0)
    processor.chat_template = "{{ bos_token }}" * writes_bos + TEMPLATE
    processor.save_pretrained(model := shutil.copytree(tiny, tmp_path / "model"))
    image = {"type": "image", "image": Image.open(photos / "0.png")}
    chat = [{"role": "user", "content": [image, {"type": "text", "text": PROMPT}]}]
    [expected] = processor.apply_chat_template(
        chat,
        add_generation_prompt=True,
        tokenize=True,
        processor_kwargs={"do_image_splitting": False},
    )
    assert expected.count(processor.tokenizer.bos_token_id) == 1
    assert image_prompt(find_origin(PretrainedSettings(str(model))), PROMPT, 4) == expected


def test_smolvlm_gives_the_vectors_and_the_caption_of_transformers(tmp_path, monkeypatch):
    from nwsil.data.images.input_format import InputFormat
    from nwsil.runs.migration import Past
    from nwsil.tasks.captions.pretrained import PretrainedCaptionPipeline, captioner_origin
    from nwsil.tasks.trained import Trained

    monkeypatch.delenv("NWSIL_OFFLINE")
    path = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    one_tile = {"do_image_splitting": False}
    [vectors], [caption], ids = of_transformers(SMOLVLM, [path], None, one_tile, max_new_tokens=12)
    encoder = find_encoder(SMOLVLM, 8)
    [found] = encoder.features([path])
    np.testing.assert_allclose(found[1:], vectors, atol=1e-3, rtol=0)

    run = check_config(load_config("photo_wsil", {"model.pretrained": SMOLVLM})).run
    origin, form = captioner_origin(run.model, Past()), InputFormat((), 576, encoder.extractor)
    pipeline = PretrainedCaptionPipeline(run, origin.target.vocabulary, form, origin)
    assert pipeline.prepare([found]).inputs(np.arange(1)).tokens[0].tolist() == ids
    weights = pipeline.fine_tuning.read(pipeline.shapes)
    untouched = Trained(pipeline, run, [weights], tmp_path)
    assert untouched.generate([found], method="greedy", max_new_tokens=12) == [caption]


def test_few_photographs_choose_smolvlm_unless_the_user_chooses(photos, caplog, monkeypatch):
    def chosen(**fields):
        config = load_config("photo_wsil", {"data.dir": str(photos)} | fields)
        return config.model.pretrained, config.model.lora_rank, config.mle.batch_size

    caplog.set_level("INFO", "nwsil")
    assert chosen() == (SMOLVLM, 16, 16) and "30 images are too few" in caplog.text
    assert chosen(**{"model.lora_rank": "0"}) == (SMOLVLM, 0, 16)
    assert chosen(**{"model.kind": "top_down"}) == chosen(**{"data.dir": "demo"}) == ("", 0, 64)
    monkeypatch.setattr("nwsil.tasks.captions.photo_task._ENOUGH_IMAGES", 30)
    assert chosen() == ("", 0, 64)


@pytest.mark.parametrize(
    ("config", "fields", "message"),
    [
        ("photo_wsil", {"model.pretrained": MODELS / "llama"}, "reads no images"),
        ("photo_wsil", {"model.prompt": "<image> and"}, "must have <image> once"),
        ("photo_wsil", {"data.encoder": "colours"}, "Leave config.data.encoder out"),
        ("coco_wsil", {}, "would ruin a pretrained model. Use --config=photo_wsil"),
    ],
)
def test_what_cannot_work_is_refused(tiny, photos, config, fields, message):
    fields = {"model.pretrained": tiny, "data.dir": photos} | fields
    with pytest.raises(InputError, match=message):
        load_sized(check_config(load_config(config, {x: str(fields[x]) for x in fields})))


def test_a_language_model_of_another_family_is_refused(tiny, photos, tmp_path):
    config = json.loads((shutil.copytree(tiny, tmp_path / "m") / "config.json").read_text())
    config["text_config"]["model_type"] = "gemma"
    (tmp_path / "m" / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"sets text_config\.model_type to 'gemma'"):
        load_sized(check_config(load_config("photo_wsil", fields_of(tmp_path / "m", photos))))
