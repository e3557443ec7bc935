"""The time of `TextReward`, beside that of embedding the same texts; and by a text's length.

pip install torch transformers; python -m benchmarks.text_reward ANSWERS

A caption is one of COCO's, with five references of its own. An answer is 300 running words of the
outputs in ANSWERS, a file in Alpaca's layout, and its one reference shares half of them. Every
round has new texts. The encoder is all-MiniLM-L6-v2 in PyTorch, on batches of 32 texts sorted by
length and cut to 256 tokens, as sentence-transformers runs it.
"""

import argparse
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import partial

import nwsil
from benchmarks import harness
from nwsil.data.captions.load import load_caption_data
from nwsil.data.io.files import read_json

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_Row = tuple[str, list[str]]


def batches(rows: Iterable[_Row], size: int) -> Iterator[tuple[list, ...]]:
    endless = itertools.cycle(rows)
    while True:
        yield tuple(map(list, zip(*itertools.islice(endless, size), strict=True)))


def answers(text: str, length: int) -> list[_Row]:
    words = re.findall(r"\S+\s*", text)
    starts = range(0, len(words) - 2 * length, length // 2)
    texts = ["".join(words[start : start + length]) for start in starts]
    return [(output, [reference]) for output, reference in itertools.pairwise(texts)][::2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    import torch  # Late, so that --help needs no peer.
    import transformers

    model = transformers.AutoModel.from_pretrained(_ENCODER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_ENCODER)
    tokens = partial(tokenizer, padding=True, truncation=True, max_length=256, return_tensors="pt")

    def rewards(reward: nwsil.TextReward, source: Iterator) -> None:
        completions, references = next(source)
        reward(completions=completions, references=references)

    @torch.inference_mode()
    def embed(source: Iterator) -> None:
        completions, references = next(source)
        texts = sorted([*completions, *itertools.chain(*references)], key=len)
        for first in range(0, len(texts), 32):
            model(**tokens(texts[first : first + 32]))

    def timed(calls: dict) -> dict:
        return {name: x[1:] for name, x in harness.milliseconds(calls, options.rounds + 1).items()}

    splits = load_caption_data().splits
    groups = [captions[:5] for captions in splits["test"].captions if len(captions) >= 5]
    captions = list(zip([group[0] for group in groups[1:]], groups, strict=False))
    outputs = [row["output"] for row in read_json(options.answers)]
    text = "\n".join(outputs)
    by_answers = nwsil.TextReward(outputs)
    for name, reward, rows, size in (
        ("captions", nwsil.TextReward(splits["train"].captions), captions, 64),
        ("answers", by_answers, answers(text, 300), 16),
    ):
        ours = partial(rewards, reward, batches(rows, size))
        times = timed({"ours": ours, "encoder": partial(embed, batches(rows, size))})
        own, theirs = times["ours"], times["encoder"]
        print(
            f"{size} {name}: {harness.spread(own)} ms, and the encoder {harness.spread(theirs)}: "
            f"{harness.spread(theirs / own)} times as fast"
        )
    for name, source in (("", text), (", unpunctuated", " ".join(re.findall(r"\w+", text)))):
        lengths = {x: batches(answers(source, x), 1) for x in (100, 1000, 10_000)}
        times = timed({x: partial(rewards, by_answers, rows) for x, rows in lengths.items()})
        for length, values in times.items():
            print(f"One answer of {length:,} words{name}: {harness.spread(values)} ms")


if __name__ == "__main__":
    main()
