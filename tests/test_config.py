import io
import re
from pathlib import Path

import jax
import pytest

from nwsil.algorithms.likelihood.smoothing import Loss
from nwsil.commands.terminal import show
from nwsil.config import check_config, default_config, load_config
from nwsil.main import main
from nwsil.schema import flatten

ROOT = Path(__file__).parents[1]
CONFIGS = sorted(ROOT.glob("configs/*.py"))
# The rows of the tables in the slides of Elbayad et al. (2018): scores, then step times.
PUBLISHED_ROWS = [
    *("mle", "tok", "seq-hamming-all", "seq-hamming-batch", "seq-lazy-hamming-batch"),
    *("seq-cider-batch", "seq-cider-refs", "seq-lazy-cider-refs", "tok-seq-cider-refs"),
    *("seq-bleu-batch", "tok-seq-hamming-batch", "tok-seq-bleu-batch"),
    *("seq-lazy-hamming-all", "seq-hamming-refs", "seq-lazy-hamming-refs"),
    *("tok-seq-hamming-all", "tok-seq-hamming-refs"),
]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_every_config_and_variant_is_valid_and_quick_is_shorter(path, shared_cache):
    variants = ["", ":quick", *[":paper"] * ("paper=" in path.read_text())]
    full, quick, *_ = [check_config(load_config(f"{path}{name}", {})) for name in variants]

    def steps(experiment):
        phases = experiment.phases
        if not all(phase.steps for phase in phases.values()):
            phases = experiment.load_task().sized(*experiment)[1]
        return [phase.steps for phase in phases.values()]

    assert all(a < b for a, b in zip(steps(quick), steps(full), strict=True))


@pytest.mark.parametrize("name", ["coco", "multi30k", "iwslt14", "wmt14"])
def test_one_override_picks_any_published_row(name):
    path, parts = str(ROOT / "configs" / f"{name}_tokseq.py"), set()
    for row in PUBLISHED_ROWS:
        experiment = check_config(load_config(path, {"smooth.loss": row}))
        parts.add(Loss.named(experiment.phases["smooth"].loss))
    assert len(parts) == len(PUBLISHED_ROWS)


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("coco_wsil.py", "wsil.stesp=3", "Did you mean config.wsil.steps?"),
        ("coco_wsil.py", "wsil.steps=many", "config.wsil.steps must be a whole number"),
        ("coco_wsil.py", "mle.learning_rate=nan", "must be a finite number"),
        ("coco_wsil.py", "wsil.samples=1", "config.wsil.samples is 1"),
        ("coco_wsil.py", "wsil.objective=ppo", "Choose one of: mle, smoothed, scst"),
        ("coco_wsil.py", "wsil.reward.cider=0 wsil.reward.wasserstein=0", "Every reward weighs 0"),
        ("coco_wsil.py", "model.kind=bi_lstm", "Choose one of: tag_lstm, top_down, transformer"),
        ("coco_wsil.py", "model.kind=transformer model.heads=3", "does not divide"),
        ("coco_wsil.py", "decode.n_best=2", "config.decode.method=beam"),
        ("coco_wsil.py", "decode.method=beam decode.n_best=4", "config.decode.beam_size is 3"),
        ("coco_wsil.py", "data.dir=nowhere", "nowhere does not exist"),
        ("coco_wsil.py", "data.features=nothing.npy", "nothing.npy do not exist"),
        ("coco_wsil.py", "init_from=nowhere", "config.init_from names nowhere"),
        ("coco_wsil.py", "wsil.min_references=9", "No training image has 9 captions"),
        ("coco_wsil.py", "mle.select_by=cider", "Choose one of: BLEU-1"),
        ("coco_wsil.py:fast", "", "no variant :fast. Choose one of: quick, paper"),
        ("missing.py", "", "missing.py does not exist"),
        ("coco_tokseq.py", "smooth.loss=seq", "config.smooth.loss is 'seq'"),
        ("coco_tokseq.py", "smooth.loss=seq-closed-cider-all", "Only Hamming"),
        ("coco_tokseq.py", "smooth.sequence.samples=1", "One sample always weighs 1"),
        ("multi30k_tokseq.py", "smooth.min_references=2", "No training input has 2 references"),
        ("coco_text_wsil.py", "method=gan", "Choose one of: mle, seqgan"),
        ("coco_text_wsil.py", "method=mle phases=adversarial", "leaves out all of config.phases"),
        ("coco_text_wsil.py", "temperatures=1,hot", "config.temperatures is '1,hot'"),
        ("coco_text_wsil.py", "transport.masses=idf", "the generator's own embedding"),
        ("coco_text_wsil.py", "data.file=nothing.txt", "nothing.txt does not exist"),
        ("news_wsil.py", "adversarial.imitation.pool_size=3", "Raise imitation.pool_size"),
        ("yelp_wsil.py", "data.styles=0", "Name the suffixes of two styles"),
        ("yelp_wsil.py", "wsil.objective=smoothed", "Choose one of: autoencoder, scst"),
        (
            "yelp_wsil.py",
            "wsil.objective=wsil-d wsil.imitation.pool_size=1e9",
            "Lower imitation.pool_size",
        ),
        ("msrvtt_wsil.py", "data.features=nothing", "nothing do not exist"),
    ],
)
def test_bad_input_gets_one_message_before_anything_compiles(
    config, flags, message, tmp_path, capsys, caplog
):
    flags = [f"--config.{flag}" for flag in ["data.dir=demo", *flags.split()]]
    with jax.log_compiles():
        status = main(
            [f"--config={ROOT / 'configs' / config}", f"--workdir={tmp_path}/run", *flags]
        )
    errors = capsys.readouterr().err
    assert status == 2
    assert message in errors.splitlines()[-1]
    assert errors.count("error: ") == 1
    assert not re.search(r"Compiling.*(train_steps|_run|random_parameters)", caplog.text + errors)
    assert not (tmp_path / "run").exists()


def test_the_manual_names_every_field():
    manual = (ROOT / "docs" / "configuration.md").read_text()
    phases = dict.fromkeys(("captioning", "translation", "video"), ("mle", "smoothed", "wsil-d"))
    phases |= dict.fromkeys(("text", "synthetic"), ("mle", "adversarial"))
    for task, objectives in (phases | {"style": ("autoencoder", "wsil-d")}).items():
        config = default_config(task, **dict(zip("abc", objectives, strict=False)))
        fields = {re.sub(r"^[abc]\.", "", name) for name in flatten(config.to_dict())}
        assert [name for name in fields if f"`{name}`" not in manual] == []


def test_letters_that_the_terminal_lacks_are_escaped(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    show("Tür")
    assert terminal.buffer.getvalue().strip() == rb"T\xfcr"


def test_a_file_is_no_workdir(tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    assert main([f"--config={CONFIGS[0]}", f"--workdir={tmp_path}/notes"]) == 2
    assert "notes is a file" in capsys.readouterr().err
    assert (tmp_path / "notes").read_text() == "mine"


def test_the_two_wsil_captioners_differ_in_their_first_phase_alone():
    plain, smoothed = (
        load_config(name, {}).to_dict() for name in ("coco_wsil", "coco_tokseq_wsil")
    )
    first = smoothed.pop("smooth")
    assert [name for name, x in plain.pop("mle").items() if first[name] != x] == ["objective"]
    assert plain | {"phases": ""} == smoothed | {"phases": ""}
