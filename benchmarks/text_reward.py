"""The time of `TextReward` by batch size, beside that of embedding the same texts.

pip install torch transformers; python -m benchmarks.text_reward

Each completion is a COCO caption with five references of its own, and every round has new ones.
The encoder is all-MiniLM-L6-v2 in PyTorch, on batches of 32 texts sorted by length, as
sentence-transformers runs it.
"""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial

import nwsil
from benchmarks import harness
from nwsil.data.captions.load import load_caption_data

_ENCODER, _BATCH = "sentence-transformers/all-MiniLM-L6-v2", 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds

    import torch  # Late, so that --help needs no peer.
    import transformers

    splits = load_caption_data().splits
    reward = nwsil.TextReward(splits["train"].captions)
    groups = [captions[:5] for captions in splits["test"].captions if len(captions) >= 5]
    model = transformers.AutoModel.from_pretrained(_ENCODER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_ENCODER)

    def batches(size: int) -> Iterator[tuple[list[str], list[list[str]]]]:
        rows = itertools.cycle(zip([group[0] for group in groups[1:]], groups, strict=False))
        while True:
            yield tuple(map(list, zip(*itertools.islice(rows, size), strict=True)))

    def rewards(source: Iterator) -> None:
        completions, references = next(source)
        reward(completions=completions, references=references)

    @torch.inference_mode()
    def embed(source: Iterator) -> None:
        completions, references = next(source)
        texts = sorted([*completions, *itertools.chain(*references)], key=len)
        for first in range(0, len(texts), 32):
            model(**tokenizer(texts[first : first + 32], padding=True, return_tensors="pt"))

    calls = {"encoder": partial(embed, batches(_BATCH))}
    calls |= {size: partial(rewards, batches(size)) for size in (_BATCH, 256, 1024, 4096)}
    times = {name: x[1:] for name, x in harness.milliseconds(calls, rounds + 1).items()}
    print(f"The encoder, {6 * _BATCH} texts: {harness.spread(encoder := times.pop('encoder'))} ms")
    for size, values in times.items():
        each = harness.spread(values / size, 2)
        print(f"{size:5} completions: {harness.spread(values)} ms, or {each} for each")
    print(
        f"At {_BATCH} it takes {harness.spread(times[_BATCH] / encoder, 3)} of the encoder's time."
    )


if __name__ == "__main__":
    main()
