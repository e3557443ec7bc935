"""Our image encoders beside transformers' own, from the image file on; and their cache."""

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from nwsil import limits
from nwsil.__main__ import main
from nwsil.data.images.feature_cache import FeatureCache
from nwsil.data.images.photographs import read_image
from nwsil.errors import InputError
from nwsil.tasks.captions import encoders

PORTRAIT = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def noise(folder, count):
    rng, paths = np.random.default_rng(0), [folder / f"{n}.png" for n in range(count)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(*rng.integers(20, 90, 2), 3), dtype="u1")).save(
            path
        )
    return paths


def tiny_model(family, folder):
    import torch
    import transformers

    torch.manual_seed(0)
    if family == "siglip":
        config = transformers.SiglipVisionConfig(**SIZES, image_size=40, patch_size=8)
        model = transformers.SiglipVisionModel(config)
        processor = transformers.SiglipImageProcessorPil(size={"height": 40, "width": 40})
    else:  # Its positions were learnt for a larger image than it is given.
        model = transformers.Dinov2Model(transformers.Dinov2Config(**SIZES, image_size=98))
        crop = {"height": 70, "width": 70}
        processor = transformers.BitImageProcessorPil(size={"shortest_edge": 81}, crop_size=crop)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def of_transformers(name, paths, grid):
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(name).eval()
    is_dino = model.config.model_type == "dinov2"
    kind = transformers.BitImageProcessorPil if is_dino else transformers.SiglipImageProcessorPil
    pixels = kind.from_pretrained(name)(list(map(Image.open, paths)), return_tensors="pt")
    with torch.inference_mode():
        found = getattr(model, "vision_model", model)(pixels["pixel_values"])
    patches = found.last_hidden_state[:, is_dino:].mT
    patches = patches.unflatten(2, (round(patches.shape[2] ** 0.5), -1))
    cells = torch.nn.functional.adaptive_avg_pool2d(patches, grid).flatten(2).mT
    return torch.cat([found.pooler_output[:, None], cells], 1).numpy()


@pytest.mark.parametrize("family", ["siglip", "dinov2"])
def test_tiny_encoders_give_the_features_of_transformers(family, tmp_path):
    name, paths = tiny_model(family, tmp_path / "model"), noise(tmp_path, 11)
    expected = of_transformers(name, paths, 3)
    found = encoders.find_encoder(name, 3).cached(paths)
    np.testing.assert_allclose(found.table[[found.places[x] for x in paths]], expected, atol=1e-4)

    out = tmp_path / "out"
    command = ["features", str(paths[0]), "--kind=grid", "--grid=3", f"--model={name}"]
    assert main([*command, f"--out={out}"]) == 0
    np.testing.assert_allclose(np.load(out / "0.npy"), expected[0, 1:], atol=1e-4)


def test_siglip_gives_the_features_of_transformers(monkeypatch):
    monkeypatch.delenv("NWSIL_OFFLINE")
    [found] = encoders.find_encoder(encoders.SIGLIP, 7).features([PORTRAIT])
    [expected] = of_transformers(encoders.SIGLIP, [PORTRAIT], 7)
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


def test_changed_weights_are_refused(tmp_path):
    extractor = encoders.find_encoder(tiny_model("siglip", tmp_path), 2).extractor
    with pytest.raises(InputError, match="have changed since this run was trained"):
        encoders.feature_maker(extractor._replace(checksum="0"))


def test_an_image_is_encoded_once_whatever_its_name(tmp_path, monkeypatch):
    encoder, paths, read = encoders.find_encoder("colours", 2), noise(tmp_path, 5), []
    first = encoder.cached(paths[:4])
    expected = first.table[first.places[paths[0]]].copy()
    paths[0] = paths[0].rename(tmp_path / "renamed.png")
    paths[1].write_bytes(paths[4].read_bytes())
    monkeypatch.setattr(
        "nwsil.data.images.pixels.read_image", lambda x, **_: read.append(x) or read_image(x)
    )
    second = encoder.cached(paths)
    assert len(read) == 1 and len(second.table) == 5
    assert second.places[paths[1]] == second.places[paths[4]] == 4
    np.testing.assert_array_equal(second.table[second.places[paths[0]]], expected)


@pytest.mark.parametrize("torn", ["keys", "features"])
def test_the_cache_survives_a_kill_in_any_write(tmp_path, torn):
    cache, keys = FeatureCache(tmp_path, (2, 3)), [bytes([n]) * 32 for n in range(4)]
    features = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    with cache.writing():
        cache.add(keys[:3], features[:3])
        (tmp_path / torn).write_bytes((tmp_path / torn).read_bytes()[:-5])
        assert list(cache.places()) == keys[:2]
        cache.add(keys[:1:-1], features[:1:-1])
    places = cache.places()
    np.testing.assert_array_equal(cache.table()[[places[key] for key in keys]], features)


def test_a_huge_image_is_refused_from_its_header(tmp_path, monkeypatch):
    Image.new("1", (12_000, 10_001)).save(path := tmp_path / "huge.png")
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load", None)
    with pytest.raises(InputError, match=f"the most is {limits.PIXELS:,}"):
        read_image(path)
