"""Everything that a release promises, as plain values. At a release, store it:

python -m tests.formats.surface > tests/formats/released.json
"""

import argparse
import importlib
import inspect
import json
import re
import tempfile
from pathlib import Path

import nwsil
from nwsil import __main__, config, main
from nwsil.config import apply_variant
from nwsil.config_files import shipped_configs
from nwsil.runs import stored_arrays
from nwsil.runs.manifest import recipe
from nwsil.schema import flatten, recorded
from nwsil.studies.plan import read_study
from nwsil.studies.store import Store
from tests.training import tiny

HERE = Path(__file__).parent
IMITATING = ["sil-d", "sil-i", "wsil-d", "wsil-i"]
WITH_REFERENCES = ["mle", "smoothed", "scst", "minimum-risk", "mixer", "best-of-k", *IMITATING]
OBJECTIVES = {
    **dict.fromkeys(("captioning", "translation", "video"), WITH_REFERENCES),
    **dict.fromkeys(("text", "synthetic"), ("mle", "adversarial")),
    "style": ["autoencoder", "scst", *IMITATING],
}
# The defaults that version 1 recorded. They now follow the data, as CHANGELOG.md says.
OLD_LIMITS = {task: {"max_length": 25} for task in ("captioning", "text")}
OLD_LIMITS |= {"video": {"max_length": 30}, "style": {"max_length": 20}, "synthetic": {}}
OLD_LIMITS["translation"] = {"max_length": 50, "data.max_source_length": 50}
# Between them they have every model, and every kind of state.
STATES = {
    "tag_lstm": ("captioning", "sil-i", {}),
    "top_down": ("captioning", "mixer", {"model__kind": "top_down"}),
    "transformer": ("captioning", "mle", {"model__kind": "transformer"}),
    "bi_lstm": ("translation", "best-of-k", {"model__tie_embeddings": False}),
    "seqgan": ("text", "adversarial", {"method": "lstm-sil-d", "p__signal": "both"}),
    "leakgan": ("text", "adversarial", {"method": "leakgan"}),
    "style": ("style", "sil-d", {"p__anchor_weight": 0.1}),
}


def arguments(function):
    def described(one):
        plain = isinstance(one.default, int | float | str | tuple | None)
        default = "" if one.default is one.empty else f"={one.default!r}" if plain else "=..."
        marks = {one.KEYWORD_ONLY: "keyword ", one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}
        return marks.get(one.kind, "") + one.name + default

    return list(map(described, inspect.signature(function).parameters.values()))


def shown_of(name):
    """What the reference says of a public name."""
    page = (HERE.parents[1] / "docs" / "api.md").read_text("utf-8")
    return page.partition(f"\n## {name}\n")[2].partition("\n## ")[0]


def names():
    """The arguments of each public function and class, and of each class's documented members."""
    public = {name: getattr(nwsil, name) for name in nwsil.__all__}
    public |= {f"config.{x}": getattr(config, x) for x in ("default_config", "apply_variant")}
    found = {}
    for name, value in public.items():
        found[name] = [] if name in ("InputError", "Trained") else arguments(value)
        for member in vars(value) if inspect.isclass(value) else ():
            if not member.startswith("_") and re.search(rf"\b{member}\b", shown_of(name)):
                own = getattr(value, member)
                found[f"{name}.{member}"] = arguments(own) if inspect.isroutine(own) else []
    return found


def flags():
    parsers = {"train": main._parser("train")}
    for name in __main__._COMMANDS:
        parsers[name] = argparse.ArgumentParser()
        importlib.import_module(f"nwsil.commands.{name}").add_arguments(parsers[name])
    return {
        f"{name} {flag}": [action.nargs, action.default, action.required, action.choices]
        for name, parser in parsers.items()
        for action in parser._actions
        for flag in action.option_strings or [action.metavar]
    }


def config_fields():
    """The default of each field of each task, and of each objective."""
    found = {}
    for task, objectives in OBJECTIVES.items():
        found[task] = flatten(config.default_config(task).to_dict())
        for name in objectives if task not in ("translation", "video", "synthetic") else ():
            found[f"{task} {name}"] = flatten(config.default_config(task, p=name).p.to_dict())
    return found


def config_names():
    return [
        name + variant
        for name, path in shipped_configs().items()
        for variant in ["", ":quick", *[":paper"] * ("paper=" in path.read_text())]
    ]


def digests():
    """What tells `nwsil compare` that runs are seeds of one system, and a study's folders."""
    found = {}
    for task, objectives in OBJECTIVES.items():
        for name in objectives:
            values = apply_variant(config.default_config(task, p=name), "a", a=OLD_LIMITS[task])
            run, phases = config.check_config(values)
            record = {"config": recorded(run) | {"p": recorded(phases["p"])}, "phases": ["p"]}
            digest = recipe(record | {"origin": "", "fingerprint": ""}, "p")
            with tempfile.TemporaryDirectory() as folder:
                study = Path(folder, "study.toml")
                study.write_text('config = "c.py"\n[systems.s]\np.steps = 7\ntransport.beta = 0.5')
                Path(folder, "c.py").write_text(
                    "from nwsil.config import default_config\n"
                    f"get_config = lambda: default_config({task!r}, p={name!r})"
                )
                [candidate] = read_study(study, {}).systems["s"]
                [(place, _)] = Store(Path(folder), None)._stages(
                    candidate.experiment, candidate.choose_by
                )
            found[f"{task} {name}"] = [digest[:16], place.parent.name]
    return found


def checkpoint_keys(name):
    """Those of the optimisers' moments are left out, as they repeat the parameters'."""
    task, objective, fields = STATES[name]
    phase, shapes = tiny.phase(task, objective, shapes_only=True, **fields)
    named = stored_arrays.named(phase.state_shapes(shapes))
    return {
        key: f"{leaf.dtype}{list(leaf.shape)}"
        for key, leaf in named.items()
        if "optimizer" not in key or key.endswith(("count", "output_bias", "verdict-bias"))
    }


if __name__ == "__main__":
    surface = {
        "names": names(),
        "flags": flags(),
        "config fields": config_fields(),
        "configs": config_names(),
        "digests": digests(),
        "checkpoint keys": {name: checkpoint_keys(name) for name in STATES},
    }

    def lines(part):
        if isinstance(part, list):
            return json.dumps(part)
        entries = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in part.items())
        return "{\n" + ",\n".join(entries) + "\n }"

    print("{\n" + ",\n".join(f' "{name}": {lines(x)}' for name, x in surface.items()) + "\n}")
