"""The memory of fine-tuning a large Llama, by XLA's analysis of the dense step. No weights exist.

python -m benchmarks.large_model [--devices 8] [--model llama-3-8b]

The step is compiled for simulated CPU devices. Each has one prompt and one output of 512 tokens.
"""

import argparse
from functools import partial

import jax
import numpy as np

from nwsil import devices
from nwsil.algorithms.base import Algorithm, Batch
from nwsil.algorithms.likelihood.mle import mle_loss
from nwsil.algorithms.settings import PhaseSettings
from nwsil.arrays import Sequences
from nwsil.models.live_rows import BFLOAT16_BITS
from nwsil.models.pretrained import parameters
from nwsil.models.pretrained.base import PretrainedNetwork
from nwsil.models.pretrained.families import model_of
from nwsil.models.pretrained.lora import adapter_shapes
from nwsil.models.source import Source
from nwsil.training import memory
from nwsil.training.compilation import Mode
from nwsil.training.step import Call, Hyperparameters, Program, initial_state, train_steps

_LLAMA = {"model_type": "llama", "vocab_size": 128_256, "num_key_value_heads": 8}
_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
MODELS = {
    "llama-3-8b": _LLAMA | dict(zip(_SIZES, (4096, 14_336, 32, 32), strict=True)),
    "llama-3.2-3b": _LLAMA
    | {"tie_word_embeddings": True}
    | dict(zip(_SIZES, (3072, 8192, 28, 24), strict=True)),
}
_TOKENS = 512
_RANK = 16


def analysed(
    config: dict, *, lora: bool, sharded: bool, precision: str, rematerialise: bool = False
) -> tuple[int, int]:
    """The bytes of one device's state with any frozen base, and all that it needs for a step."""
    tied = config.get("tie_word_embeddings", False)
    model = model_of(config, "The model", tied=tied, rematerialise=rematerialise)
    weights = parameters.weight_shapes(model)
    shapes = adapter_shapes(model, _RANK) if lora else weights
    base = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, BFLOAT16_BITS), weights)
    base = base if lora else None
    best = memory.replica_bytes(None, shapes) // devices.count() if sharded else 0
    if sharded:
        shapes, base = devices.divided((shapes, base))

    settings = PhaseSettings(batch_size=devices.count())
    program = Program(Algorithm(mle_loss), PretrainedNetwork(model, None), settings)
    state = jax.eval_shape(partial(initial_state, program, 1), shapes)
    tokens = np.zeros((1, 1, _TOKENS), np.int32)  # One row, for one step.
    text = Sequences(tokens, tokens == 0)
    stub = Sequences(tokens[..., None, :], text.mask[..., None, :])
    batch = Batch(tokens[..., 0], Source(text.mask, text.tokens), stub, text)
    call = Call(np.int32(1), Hyperparameters(np.int32(0), np.float32(1e-4)), batch, base)
    state, call = devices.placed_shapes((state, call))
    step = Mode("dense", precision).applied(partial(train_steps, program))
    compiled = devices.traced(step, state, None, call, donate_first=True).lower().compile()
    held = memory.replica_bytes(None, (state, call.base)) // devices.count()
    return held, memory.program_bytes(compiled) + best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--model", choices=MODELS, default="llama-3-8b")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rematerialise", action="store_true", help="as sharded steps always do")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.devices)
    jax.config.update("jax_platforms", "cpu")
    for name, lora in (("Every weight", False), ("LoRA on a bfloat16 base", True)):
        state, needed = analysed(
            MODELS[options.model],
            lora=lora,
            sharded=options.devices > 1,
            precision=options.precision,
            rematerialise=options.rematerialise,
        )
        print(f"{name}: {state / 1e9:.1f} GB of state a device, {needed / 1e9:.1f} GB in all.")


if __name__ == "__main__":
    main()
