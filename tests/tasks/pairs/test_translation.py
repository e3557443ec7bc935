import json
from functools import partial

import jax
import numpy as np
import sacrebleu

from nwsil import devices
from nwsil.config import check_config
from nwsil.main import main
from nwsil.training.compilation import Mode
from nwsil.training.decoding import Decoder, evaluate
from nwsil.training.settings import DecodeSettings
from nwsil.training.step import train_steps
from tests.training import tiny

PAIRS = [
    ("Der Hund schläft.", "The dog sleeps."),
    ("Die Katze schläft im Garten hinter dem Haus.", "The cat sleeps in the garden behind it."),
    ("Der Hund spielt.", "The dog plays."),
]
HELD_OUT = [*PAIRS, ("", "Nothing."), ("Hund " * 40, "dog " * 40)]


def write_corpus(folder):
    for split, pairs in {"train": [*PAIRS, *HELD_OUT[3:]], "val": PAIRS, "test": HELD_OUT}.items():
        for language, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            (folder / f"{split}.{language}").write_text("\n".join(lines) + "\n", "utf-8")


def load(**fields):
    return check_config(tiny.config("translation", {"p": "smoothed"}, **fields))


def test_a_corpus_smaller_than_a_batch_is_learnt_and_every_test_line_is_scored(tmp_path, capsys):
    write_corpus(tmp_path)
    fields = {"data__dir": str(tmp_path), "data__max_source_length": 39, "max_length": 39}
    fields |= {"p__steps": 150, "p__batch_size": 8, "p__learning_rate": 0.02}
    fields |= {"p__loss": "tok-seq-closed-hamming-batch", "data__source_size": 8000}
    config = tiny.config_file(tmp_path, "translation", {"p": "smoothed"}, **fields)
    assert main([config, f"--workdir={tmp_path / 'run'}"]) == 0
    assert "dropped 1 with an empty side and 1 longer" in capsys.readouterr().err

    results = json.loads((tmp_path / "run" / "results.json").read_text())
    outputs = json.loads((tmp_path / "run" / "p" / "test_outputs.json").read_text("utf-8"))
    texts, references = [one["text"] for one in outputs], [pair[1] for pair in HELD_OUT]
    assert texts[:3] == references[:3]
    bleu = sacrebleu.BLEU()
    assert (
        results["phases"]["p"]["test"]["sacreBLEU"] == bleu.corpus_score(texts, [references]).score
    )
    assert results["signature"] == str(bleu.get_signature())
    assert {"source.model", "target.model"} <= {path.name for path in (tmp_path / "run").iterdir()}


def test_buckets_cut_off_only_padding_and_change_no_loss():
    bucketed, parameters = tiny.phase("translation", "mle", model__dropout=0.0, buckets=2)
    assert len(bucketed.stream.buckets) == 2
    for step in range(20):
        batch = bucketed.stream.batch(step)
        length = bucketed.stream.buckets[batch.bucket[0]]
        for name in ("inputs", "references", "target"):
            assert not getattr(batch, name).mask[..., length:].any()
    _, metrics = tiny.advance(bucketed, parameters)

    uncut = partial(train_steps, bucketed.program._replace(buckets=()))
    whole = bucketed._replace(compiled=devices.parallel(uncut))
    np.testing.assert_allclose(tiny.advance(whole, parameters)[1]["loss"], metrics["loss"], 1e-3)


def test_a_sentence_decodes_the_same_alone_and_in_a_batch():
    task, initialise = tiny.loaded(load().run)
    parameters = initialise()
    parameters = jax.tree.map(lambda leaf: 2 * leaf, parameters)  # Sharper, so outputs differ.
    beams = (DecodeSettings("beam", length_penalty=1.0, batch_size=size) for size in (1, 16))
    mode = Mode.of("auto", "float32")
    alone, together = (
        evaluate(task, Decoder(task.pipeline, mode, beam), 0, [parameters], "val")[1]
        for beam in beams
    )
    assert alone == together
    assert len({output.text for output in alone}) > 4
