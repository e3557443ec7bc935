"""A step of each task, on its demo set; and a trained run, from Python and by the commands."""

import functools
import itertools
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import nwsil
from benchmarks import harness
from benchmarks.width.cases import Race, case, new_folder, scored
from benchmarks.width.commands import command
from nwsil.config import check_config, load_config
from nwsil.tasks.registry import load_sized

_CONFIGS = ["coco_wsil", "photo_wsil", "text_wsil", "multi30k_tokseq", "charades_wsil"]
_CONFIGS += ["coco_text_wsil", "yelp_wsil"]


def _step(config: str, batch_size: int) -> Race:
    """Of the config's last phase, from random weights."""
    fields = {"data.dir": "demo"}
    task, run, phases = load_sized(check_config(load_config(f"{config}:quick", fields)))
    phase = replace([*phases.values()][-1], batch_size=batch_size)
    return Race(harness.Stepper(task, run, phase, harness.fresh_parameters(task, run), 1, 1))


for _config in _CONFIGS:
    case(f"A step of {_config}", "", 8)(partial(_step, _config))


_BRIEF = {"data.dir": "demo", "phases": "mle", "mle.steps": 150, "mle.validate_every": 150}


@functools.cache
def _run(config: str = "text_wsil", pretrained: str = "") -> Path:
    fields = _BRIEF | ({"decode.method": "greedy"} if config == "text_wsil" else {})
    if pretrained:
        fields |= {"model.pretrained": pretrained, "model.lora_rank": 4, "mle.steps": 1}
        fields |= {"data.max_eval_sentences": 2, "score_test": False}
    nwsil.train(f"{config}:quick", fields, workdir=(folder := new_folder() / "run"))
    return folder


@case("generate, at a new temperature", "the same call again", 20)
def _temperature(count: int) -> Race:
    generate, heats = partial(nwsil.load(_run()).generate, scored(count)[0]), itertools.count(9000)
    return Race(
        lambda: generate(temperature=next(heats) / 10_000), partial(generate, temperature=0.9)
    )


@case("The first generate from Python", "nwsil generate", 20)
def _first(count: int) -> Race:
    """Each in a new process. The first call of each fills the cache of compiled programs."""
    (path := new_folder() / "inputs.txt").write_text("\n".join(scored(count)[0]))
    code = (
        "import nwsil, sys; nwsil.load(sys.argv[1]).generate(open(sys.argv[2]).read().splitlines())"
    )
    calls = (
        [sys.executable, *x, _run(), path] for x in (["-c", code], ["-m", "nwsil", "generate"])
    )
    return Race(*(partial(subprocess.run, x, check=True, capture_output=True) for x in calls))


@case("nwsil report", "", 1)
def _report(runs: int) -> Race:
    return Race(partial(command, "report", *[_run()] * runs, f"--out={new_folder() / 'page.html'}"))


@case("nwsil plot", "", 1)
def _plot(runs: int) -> Race:
    return Race(partial(command, "plot", *[_run("coco_text_wsil")] * runs, f"--out={new_folder()}"))


@case("nwsil export", "copying its files", 1, "It checks the base's digest and merges LoRA.")
def _export(times: int) -> Race:
    run, folder = _run(pretrained="google/flan-t5-small"), new_folder()

    def export() -> None:
        for _ in range(times):
            shutil.rmtree(folder)
            command("export", run, f"--out={folder}")

    def copy() -> None:
        for _ in range(times):
            shutil.rmtree(shutil.copytree(folder, new_folder() / "copy"))

    return Race(export, copy)


@case("nwsil study, by its seeds", "", 1)
def _study(seeds: int) -> Race:
    plan = f'config = "coco_wsil:quick"\nseeds = {[*range(seeds)]}\nmetrics = ["CIDEr"]\n'
    (path := new_folder() / "study.toml").write_text(f"{plan}[systems.MLE]\n")
    fields = _BRIEF | {"mle.steps": 10, "data.max_eval_images": 20}
    flags = [f"--set={name}={value}" for name, value in fields.items()]
    return Race(lambda: command("study", path, *flags, f"--workdir={new_folder()}"))
