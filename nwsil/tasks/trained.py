"""`nwsil.load`: a trained run, from its folder alone."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from nwsil import devices, plugins
from nwsil.arrays import PyTree
from nwsil.data.io.storage import PathLike
from nwsil.errors import InputError, logger
from nwsil.runs import checkpoints, workdir
from nwsil.runs.finished import FinishedRun
from nwsil.runs.manifest import read_manifest
from nwsil.schema import build
from nwsil.tasks.models import USER_MODEL_FILE
from nwsil.tasks.registry import check_values, task_kind
from nwsil.training.compilation import Mode, programs_kept
from nwsil.training.decoding import Decoder
from nwsil.training.pipeline import Pipeline, Prepared
from nwsil.training.settings import DecodeSettings, RunSettings

_UNUSED = {
    "greedy": {"beam_size", "length_penalty", "temperature", "top_k", "top_p"},
    "beam": {"top_k", "top_p"},
    "sample": {"beam_size", "length_penalty"},
}
_OPTIONS = "method, beam_size, length_penalty, temperature, top_k, top_p, max_new_tokens or "
_OPTIONS += "repetition_penalty"


class _Member(NamedTuple):
    pipeline: Pipeline
    run: RunSettings
    parameters: PyTree
    folder: Path


def load(run: PathLike, *others: PathLike, trust_code: bool = False) -> "Trained":
    """The best parameters of a run's last phase, or of the phase whose folder is named.

    Args:
      run: a workdir, or a phase's folder in one. The training data is not needed.
      *others: more of them, with the same vocabulary and sizes, for an ensemble.
      trust_code: lets a run with a user's model execute that model's code.
    """
    first, *rest = members = [restore(name, trust_code=trust_code) for name in (run, *others)]
    for name, member in zip(others, rest, strict=True):
        if _identity(member) != _identity(first):
            raise InputError(
                f"{name} and {run} differ in their task, vocabulary, inputs or model. "
                "An ensemble needs runs that are alike in all of these."
            )
    return Trained(
        first.pipeline, first.run, [member.parameters for member in members], first.folder
    )


class Trained:
    """What `load` and `train` return."""

    def __init__(
        self, restored: Pipeline, run: RunSettings, members: list[PyTree], folder: Path
    ) -> None:
        self._folder = folder
        self._pipeline, self._members = restored, devices.replicate(members)
        self._defaults = dataclasses.asdict(dataclasses.replace(run.decode, ensemble="", n_best=1))
        self._decoder = Decoder(restored, Mode.of("auto", run.precision), run.decode)

    @property
    def results(self) -> dict[str, Any]:
        """The run's `results.json`. A score is at `["phases"][PHASE]["test"][METRIC]`."""
        return FinishedRun.read(self._folder).results

    def generate(
        self, inputs: Any = None, *, count: int = 1, style: Any = None, seed: int = 0, **decode: Any
    ) -> list[str]:
        """`count` consecutive sentences for each input.

        Args:
          inputs: a list of texts, chats, images or videos, as in docs/training.md. None for a run
            that writes from nothing.
          count: how many samples, or how many of the best beams.
          style: for style transfer, the one to write in, as `data.styles` names it.
          seed: decides the samples.
          **decode: any of the config's `decode` fields, such as `method="beam"`, `top_p=0.9`,
            `max_new_tokens=200` or `repetition_penalty=1.2`.
        """
        found = self.candidates(inputs, count=count, style=style, seed=seed, **decode)
        return [text for texts in found for text, _ in texts]

    def candidates(
        self, inputs: Any = None, *, count: int = 1, style: Any = None, seed: int = 0, **decode: Any
    ) -> list[list[tuple[str, float]]]:
        """As `generate`, but for each input a list of `(sentence, log-probability)`."""
        inputs, settings = self._listed(inputs), self._settings(count, decode)
        if not 0 <= seed < 2**31:
            raise InputError(f"The seed is {seed}. Choose one from 0 to {2**31 - 1}.")
        options, copies = {} if style is None else {"style": style}, count // settings.n_best
        if unused := options.keys() - self._pipeline.options:
            raise InputError(f"This run has no {min(unused)}s. Leave the {min(unused)} out.")
        # A blank line stays blank, so that outputs stay beside their inputs.
        rows = [n for n, one in enumerate(inputs) if not isinstance(one, str) or one.strip()]
        found = [[("", 0.0)] * count for _ in inputs]
        if not rows:
            return found
        decoder = self._decoder.variant(settings)
        with programs_kept():
            prepared = self._pipeline.prepare([inputs[row] for row in rows], **options)
            decoded = decoder(self._members, _repeated(prepared, copies), seed)
        if stopped := decoder.unfinished(decoded):
            logger.warning("%d output(s) had not ended at their limit (max_new_tokens).", stopped)
        for place, row in enumerate(rows):
            repeats = decoded[place * copies : (place + 1) * copies]
            texts = [one for sentences in repeats for one in decoder.texts(sentences)]
            found[row] = texts + [("", -np.inf)] * (count - len(texts))
        return found

    def _listed(self, inputs: Any) -> Sequence[Any]:
        if (inputs is not None) != self._pipeline.takes_inputs:
            wanted = "a list of inputs" if inputs is None else "a count, and no inputs"
            raise InputError(f"This run needs {wanted}.")
        return self._pipeline.listed(inputs)

    def _settings(self, count: int, decode: dict[str, Any]) -> DecodeSettings:
        for method, fields in (
            ("beam", {"beam_size", "length_penalty"}),
            ("sample", {"top_k", "top_p", "temperature"}),
        ):
            if fields & decode.keys():
                decode = {"method": method} | decode
        values = self._defaults | decode
        if count < 1 or (count > 1 and values["method"] == "greedy"):
            raise InputError(
                f"The count is {count}. It must be at least 1, and above 1 it needs the method "
                "beam or sample."
            )
        if unused := decode.keys() & _UNUSED.get(values["method"], set()):
            raise InputError(
                f"The method {values['method']} has no use for {min(unused)}. Drop it."
            )
        if values["method"] == "beam":
            if not self._pipeline.vocabulary.special.eos:
                raise InputError("The synthetic task has no EOS, so it has no beam search.")
            wide = {"beam_size": max(self._defaults["beam_size"], count)}
            values = values | wide | decode | {"n_best": count}
        try:
            return build(DecodeSettings, values)
        except InputError as error:
            message = str(error).replace("See the fields with --print-config", f"Use {_OPTIONS}")
            raise InputError(message.replace("config.", "").replace("n_best", "count")) from None


def _repeated(prepared: Prepared, copies: int) -> Prepared:
    groups = [
        group._replace(rows=np.ravel(copies * group.rows[:, None] + np.arange(copies)))
        for group in prepared.groups
    ]
    return Prepared(groups, lambda rows: prepared.inputs(rows // copies))


def read_inputs(trained: Trained, paths: Sequence[Path]) -> tuple[list[str], list[Any] | None]:
    """The ids and the inputs in users' files, which a run without inputs needs none of."""
    return trained._pipeline.read(paths) if paths else ([], None)


def takes_inputs(trained: Trained) -> bool:
    return trained._pipeline.takes_inputs


def restore(name: PathLike, *, trust_code: bool, for_export: bool = False) -> _Member:
    """An export needs a pretrained model, and its parameters whole."""
    phase = workdir.trained_phase("The argument", str(name))
    config = read_manifest(phase.run)["config"]
    model = config.get("model")
    if for_export and not (isinstance(model, dict) and model.get("pretrained")):
        raise InputError(
            f"{phase.run} did not start from config.model.pretrained, so transformers has no class "
            "for its model. Use it with nwsil generate or nwsil.load."
        )
    if isinstance(model, dict) and plugins.is_plugin(kind := model.get("kind", "")):
        if plugins.file_of(kind):
            kind = f"{phase.run / USER_MODEL_FILE}:{kind.rpartition(':')[2]}"
        if not trust_code:
            raise InputError(
                f"{phase.run} has a user's model, so using it runs the code {kind}. If you "
                "trust that, add --trust-code, or in Python trust_code=True."
            )
        config = config | {"model": model | {"kind": kind}}
    try:
        settings = check_values(config | {"phases": phase.name}).run
    except InputError as error:
        raise InputError(f"{phase.run / 'run.json'}: {error}") from None
    settings = dataclasses.replace(settings, sharding="auto")  # These may be other devices.
    pipeline = task_kind(settings.task).restore(settings, phase.run)
    like = pipeline.whole_shapes if for_export else pipeline.shapes
    return _Member(pipeline, settings, checkpoints.restore_best(phase.checkpoints, like), phase.run)


def _identity(member: _Member) -> tuple:
    pipeline, shapes = member.pipeline, jax.tree.map(np.shape, member.parameters)
    fields = [getattr(pipeline.model, name, None) for name in ("heads", "horizon", "lora_scale")]
    return type(pipeline), pipeline.vocabulary, pipeline.input_format(), shapes, fields
