"""How often a paraphrase outscores as many small words, on a tokenizer's own tokens.

pip install transformers; python -m benchmarks.paraphrases [TOKENIZER ...]

The reference is a COCO validation image's first caption, and the paraphrase its second. The reward
is `wasserstein_reward` on `lexicon`'s vectors, with and without the training captions' IDF.
"""

import argparse
import random
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import nwsil
from nwsil.data.batches import Ragged
from nwsil.data.captions.load import load_caption_data

_TOKENIZERS = ["openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"]
_SMALL_WORDS = str.split("a an the of to and in on with is are at for by it that from")


def wins(tokenizer: Any, lexicon: nwsil.Lexicon, images: Sequence[Sequence[str]]) -> float:
    rng = random.Random(0)

    def encoded(texts: list[str]) -> tuple[Any, Any]:
        ids = Ragged.of(tokenizer(texts, add_special_tokens=False)["input_ids"])
        return ids.padded(np.arange(len(texts)), ids.lengths.max())

    @jax.jit
    @jax.vmap
    def rewards(x: Any, x_mask: Any, y: Any, y_mask: Any) -> jax.Array:
        vectors = lexicon.vectors[x], lexicon.vectors[y]
        masses = {"x_mass": lexicon.masses[x], "y_mass": lexicon.masses[y]}
        return nwsil.wasserstein_reward(*vectors, x_mask, y_mask, **masses)

    references = encoded([image[0].strip() for image in images])
    paraphrases = [image[1].strip() for image in images]
    small = [" ".join(rng.choices(_SMALL_WORDS, k=len(text.split()))) for text in paraphrases]
    earned = [rewards(*encoded(texts), *references) for texts in (paraphrases, small)]
    return 100 * float(np.mean(earned[0] > earned[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="*", default=_TOKENIZERS)
    names = parser.parse_args().tokenizers

    import transformers  # Late, so that --help needs no peer.

    splits = load_caption_data().splits
    for name in names:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        equal, idf = (
            wins(tokenizer, nwsil.lexicon(tokenizer, texts), splits["val"].captions)
            for texts in ((), splits["train"].captions)
        )
        print(f"{name}: {equal:.1f} in 100 with equal masses, and {idf:.1f} with IDF")


if __name__ == "__main__":
    main()
