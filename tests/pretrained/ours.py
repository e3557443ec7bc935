from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from nwsil.__main__ import main
from nwsil.arrays import Sequences
from nwsil.config import check_config, load_config
from nwsil.data.batches import Ragged
from nwsil.data.pairs.demo_facts import demo_facts
from nwsil.models.pretrained.base import PretrainedNetwork
from nwsil.models.source import Source
from nwsil.sampling.policy import Policy
from nwsil.sampling.rollout import greedy_decode
from nwsil.tasks.registry import load_sized
from nwsil.training.pretrained import FineTuning, PretrainedSettings, find_origin

MODELS = Path(__file__).with_name("models")
PROMPTS = [
    "translate English to German: The hotel near the river has 12 rooms, and a small garden.",
    "Holt",
    "name: Elm Yard | town: Ashby",
]
STEPS = 20
SOURCES = [x.source for x in demo_facts().examples("test")][:3]
SMALL = {"data.dir": "demo", "data.max_eval_sentences": 4, "decode.method": "greedy"}
SMALL |= {"data.max_source_length": 40, "max_length": 40, "log_every": 5, "score_test": False}
for _phase in ("mle", "smooth", "wsil"):
    SMALL |= {f"{_phase}.steps": 10, f"{_phase}.batch_size": 2, f"{_phase}.learning_rate": 0.02}


def load(name, **fields):
    settings = PretrainedSettings(pretrained=str(name), **fields)
    tuning = FineTuning(find_origin(settings), settings, 0.0)
    special, base = (
        tuning.origin.target.vocabulary.special,
        tuning.base_shapes and tuning.read(tuning.base_shapes),
    )
    return tuning, PretrainedNetwork(
        tuning.model, tuning.initial_parameters(tuning.shapes, 0), special, base
    )


def prompts(tuning, texts):
    ids = Ragged.of(tuning.origin.source.encode_all(texts))
    return Source(*ids.padded(np.arange(len(texts)), ids.lengths.max())[::-1])


def compiled(function, network, *arguments):
    def run(parameters, base, *arguments):
        return function(network._replace(parameters=parameters, base=base), *arguments)

    return jax.jit(run)(network.parameters, network.base, *arguments)


def greedy_and_logits(network, inputs):
    """Tokens from the cached decoder, past any EOS, and their logits from teacher forcing."""
    encoded, policy = network.encode(inputs), Policy(jnp.ones(network.model.vocabulary_size, bool))
    bounds = {"max_length": STEPS, "start": network.special.start, "end": None}
    found = greedy_decode(*network.decoder(encoded, STEPS), policy, **bounds)
    sentences = Sequences(found.tokens[:, None], found.mask[:, None])
    hidden, packing = network.teacher_force(encoded, sentences)
    return found.tokens, packing.unpack(network.output_layer()(hidden))


def mean_loss(network, pairs):
    """Per token of the answers, each with the ids of its own prompt."""

    def log_probs(network, inputs, answers):
        hidden, packing = network.teacher_force(network.encode(inputs), answers)
        logits = packing.unpack(network.output_layer()(hidden))
        return jax.nn.log_softmax(logits, where=network.policy(allow_unknown=True).allowed)

    sides, rows = (
        [Ragged.of(list(map(list, x))) for x in zip(*pairs, strict=True)],
        np.arange(len(pairs)),
    )
    asked, (tokens, mask) = (x.padded(rows, x.lengths.max()) for x in sides)
    answers = Sequences(tokens[:, None], mask[:, None])
    found = np.asarray(compiled(log_probs, network, Source(*asked[::-1]), answers))
    return -np.take_along_axis(found.reshape(*tokens.shape, -1), tokens[..., None], -1)[mask].mean()


def train(workdir, fields):
    flags = [f"--config.{name}={value}" for name, value in (SMALL | fields).items()]
    return main(["train", "--config=text_wsil", f"--workdir={workdir}", *flags])


def loaded(name, fields):
    fields = SMALL | {"model.pretrained": MODELS / name} | fields
    return load_sized(check_config(load_config("text_wsil", {x: str(fields[x]) for x in fields})))
