"""A beam of 4 where a quarter of the outputs are long, beside transformers' `generate`.

python -m benchmarks.long_beams [--model google/flan-t5-small] [--inputs 16]

Sources have about 200 tokens. Both sides are made to end an output at a length that follows from
its source's: 375 tokens for a quarter of them, and 20 to 40 for the rest.
"""

import argparse
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks import harness
from nwsil import devices
from nwsil.config import check_config, load_config
from nwsil.data.pairs.demo_facts import demo_facts
from nwsil.models.pretrained.base import PretrainedNetwork
from nwsil.tasks.registry import load_sized
from nwsil.training.compilation import Mode
from nwsil.training.decoding import Decoder

_LONG, _BEAMS, _CLOSED = 375, 4, -1e4


def wanted_length(source_length: Any) -> Any:
    is_long = source_length % 4 == 0
    return is_long * _LONG + ~is_long * (20 + source_length % 21)


class Timed(PretrainedNetwork):
    """Writes EOS at the wanted length, and nowhere else."""

    def decoder(self, encoded: Any, max_length: int, copies: int = 1, **options: Any) -> tuple:
        step, first = super().decoder(encoded, max_length, copies, **options)
        is_eos = jnp.arange(self.model.vocabulary_size) == self.special.eos[0]

        def timed(cache: Any, tokens: Any) -> tuple:
            cache, logits = step(cache, tokens)
            ends = cache.time == wanted_length(encoded.mask.sum(1))[cache.source]
            return cache, jnp.where(ends[:, None] == is_eos, logits, _CLOSED)

        return timed, first


def ours(name: str, count: int) -> tuple[list[str], Callable[[], list[int]]]:
    """The sources, and what decodes them and gives the outputs' lengths."""
    fields = {"model.pretrained": name, "data.dir": "demo", "data.max_source_length": "256"}
    fields |= {"decode.beam_size": str(_BEAMS), "decode.max_new_tokens": str(_LONG)}
    task, run, _ = load_sized(check_config(load_config("text_wsil", fields)))
    pipeline, network = task.pipeline, task.pipeline.network
    pipeline.network = lambda *weights: Timed(*network(*weights))
    lines = [one.references[0] for one in demo_facts().examples("train")]
    texts = np.array([" ".join(lines[n : n + 8]) for n in range(20 * count)])
    lengths = np.array(list(map(len, pipeline.fine_tuning.origin.source.encode_all(texts))))
    fits, is_long = (lengths > 128) & (lengths <= 256), wanted_length(lengths) == _LONG
    sources = [*texts[fits & is_long][: count // 4], *texts[fits & ~is_long][: count * 3 // 4]]
    decoder = Decoder(pipeline, Mode.of("auto", "float32"), run.decode)
    members = devices.replicate([harness.fresh_parameters(task, run)])
    prepared = pipeline.prepare(sources)
    return sources, lambda: [int(x.mask[0].sum()) for x in decoder(members, prepared, 0)]


def theirs(name: str, sources: list[str]) -> Callable[[], list[int]]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype="float32")
    inputs = tokenizer(list(map(str, sources)), padding=True, return_tensors="pt")
    wanted = wanted_length(inputs.attention_mask.sum(1)).repeat_interleave(_BEAMS)
    is_eos = torch.arange(model.config.vocab_size) == tokenizer.eos_token_id

    def timed(written: Any, scores: Any) -> Any:
        return torch.where((written.shape[1] == wanted)[:, None] == is_eos, scores, _CLOSED)

    def decode() -> list[int]:
        found = model.generate(
            **inputs, num_beams=_BEAMS, max_new_tokens=_LONG, logits_processor=[timed]
        )
        return (found == tokenizer.eos_token_id).int().argmax(1).tolist()

    return decode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--inputs", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    sources, decode = ours(options.model, options.inputs)
    peer, lengths = theirs(options.model, sources), decode()  # The first call compiles.

    def checked_peer() -> None:
        assert peer() == lengths

    times = harness.milliseconds({"nwsil": decode, "transformers": checked_peer}, options.rounds)
    print(f"The outputs have {min(lengths)} to {max(lengths)} tokens.")
    for name, values in times.items():
        print(f"{name:13}{harness.spread(values / 1000)} s")
    print(f"{harness.spread(times['transformers'] / times['nwsil'], 2)} times as fast.")


if __name__ == "__main__":
    main()
