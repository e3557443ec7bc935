"""How surprised a pretrained language model is by some texts."""

from collections.abc import Sequence
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from nwsil.arrays import PyTree, Sequences
from nwsil.data.batches import Ragged
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.tokenizer import added_text, read_tokenizer
from nwsil.errors import InputError
from nwsil.limits import CONTEXT
from nwsil.models.pretrained import parameters
from nwsil.models.pretrained.base import PretrainedNetwork
from nwsil.models.pretrained.families import model_of
from nwsil.models.pretrained.stored import StoredTensors
from nwsil.models.source import Source
from nwsil.sampling.policy import Policy

_TOKENS_AT_ONCE, _SHORTEST = 1024, 32


class LanguageModel:
    """Reads each text as one line: after a line break, and up to the next, which counts.

    So a text that stops in mid-phrase pays for it. One past the model's context is read in parts.
    """

    def __init__(self, name: str) -> None:
        files = ModelFiles.find(name, "--language-model")
        files.needed("config.json")
        config = files.settings("config.json")
        model = model_of(config, f"The config.json of {name}")
        if model.has_encoder:
            raise InputError(
                f"{name} needs a source. Give --language-model a decoder, such as gpt2."
            )
        self._model = StoredTensors(model, files).checked()
        read = StoredTensors(self._model, files).read
        self._weights = jax.device_put(parameters.read_weights(self._model, read, np.float32))
        self._tokenizer = read_tokenizer(files)
        start = added_text(self._tokenizer) + "\n"
        self._start = np.array([self._tokenizer.encode(start, add_special_tokens=False).ids])
        self._tokenizer.encode_special_tokens = True  # A text that spells one stays text.
        positions = config.get("max_position_embeddings") or config.get("n_positions") or CONTEXT
        self._context = min(positions, CONTEXT) - self._start.shape[1]
        self._compiled = jax.jit(self._log_probs)
        self._known: dict[str, np.ndarray] = {}  # Systems and seeds share many outputs.

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """`[texts, 2]`: each one's NLL in nats, and its tokens."""
        lines = [" ".join(text.split()) + "\n" for text in texts]
        new = sorted(set(lines) - self._known.keys())
        ids = [x.ids for x in self._tokenizer.encode_batch(new, add_special_tokens=False)]
        parts = [
            (one[first : first + self._context], line)
            for one, line in zip(ids, new, strict=True)
            for first in range(0, len(one), self._context)
        ]
        waiting = sorted(parts, key=lambda pair: len(pair[0]))
        found = {line: np.zeros(2) for line in new}
        with tqdm(
            desc="Perplexity", total=len(parts), unit="text", disable=None, leave=False
        ) as bar:
            while waiting:
                length = max(1 << (len(waiting[-1][0]) - 1).bit_length(), _SHORTEST)
                rows = np.arange(max(_TOKENS_AT_ONCE // length, 1))
                waiting, batch = waiting[: -len(rows)], waiting[-len(rows) :]
                tokens = Ragged.of([one for one, _ in batch])
                padded = tokens.padded(rows % len(batch), length, rows < len(batch))
                log_probs = np.asarray(self._compiled(self._weights, Sequences(*padded)))
                for (one, line), log_prob in zip(batch, log_probs, strict=False):
                    found[line] += -float(log_prob), len(one)
                bar.update(len(batch))
        self._known |= found
        return np.array([self._known[line] for line in lines], float)

    def _log_probs(self, weights: PyTree, lines: Sequences) -> Array:
        network = PretrainedNetwork(self._model, weights)
        start = Source(jnp.ones(self._start.shape, bool), jnp.asarray(self._start))
        policy = Policy(jnp.ones(self._model.vocabulary_size, bool))
        with jax.default_matmul_precision("float32"):
            lines = Sequences(lines.tokens[None], lines.mask[None])
            return network.token_log_probs(network.encode(start), lines, policy)[0].sum(-1)


language_model = cache(LanguageModel)
