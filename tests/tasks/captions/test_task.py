import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from nwsil.config import check_config
from nwsil.data.captions.demo import demo_captions
from nwsil.data.tokenizers.languages import tokenize
from nwsil.runs.migration import Past
from nwsil.tasks.registry import Experiment
from nwsil.training.decoding import Decoder, evaluate
from tests.training import tiny


def test_nll_is_that_of_each_images_first_reference():
    """With a bias alone the model is a unigram one, whose NLL has a closed form."""
    run, _ = check_config(tiny.config("captioning", {"p": "mle"}))
    phase, parameters = tiny.phase("captioning", "mle")
    task, _ = tiny.loaded(run)
    words = list(task.pipeline.vocabulary.words)
    bias = np.random.default_rng(0).normal(size=len(words)).astype(np.float32)
    unigram = jax.tree.map(lambda x: bias if x.shape == bias.shape else 0 * x, parameters)

    decoder = Decoder(task.pipeline, phase.mode, run.decode)
    scores, outputs, *_ = evaluate(task, decoder, 0, [unigram], "val")

    end, unknown = 2, 3
    firsts = [tokenize(x[0]) for x in demo_captions().splits["val"].captions[: len(outputs)]]
    ids = [words.index(word) if word in words else unknown for x in firsts for word in x]
    log_total = np.log(np.exp(bias[end:]).sum())  # PAD and BOS are never written.
    assert scores["NLL"] == pytest.approx(log_total - bias[ids + [end] * len(firsts)].mean(), 1e-4)


def test_a_run_that_dropped_the_signs_of_numbers_still_reads_its_captions_so(tmp_path):
    sign = {"label": "sign", "box": [0.5, 0.5, 0.4, 0.3]}
    rows = [{"id": n, "captions": ["It is -5 here."], "objects": [sign]} for n in range(40)]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run, _ = check_config(tiny.config("captioning", {"p": "mle"}, data__dir=str(tmp_path)))
    (stored := tmp_path / "run").mkdir()
    Experiment(run, {}).load_task(Past()).pipeline.save(stored)
    shutil.copy(Path(__file__).parents[2] / "formats" / "version-1" / "run.json", stored)
    for version, word in ((1, "5"), (2, "-5")):
        content = {"format_version": version, "name": "coco"}
        (stored / "tokenisation.json").write_text(json.dumps(content))
        pipeline = Experiment(run, {}).load_task(Past(stored)).pipeline
        assert word in pipeline.vocabulary.words
        pipeline.save(stored)
        assert json.loads((stored / "tokenisation.json").read_text()) == content
