"""The synthetic benchmark of Yu et al. (2017): learn the language of a fixed random LSTM."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from nwsil.data.batches import Ragged
from nwsil.data.io.location import SPLITS
from nwsil.data.sentences.corpus import LineSettings
from nwsil.data.sentences.oracle_weights import OracleSettings, load_oracle
from nwsil.data.sentences.tokenizers import BenchmarkWords
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS, Vocabulary
from nwsil.evaluation.metrics.oracle import oracle_nll, oracle_text
from nwsil.limits import WORDS
from nwsil.runs.migration import Past
from nwsil.runs.results import Output
from nwsil.schema import bounded
from nwsil.special_tokens import SpecialTokens
from nwsil.tasks.free.task import UnconditionalPipeline, UnconditionalSettings, UnconditionalTask

# The oracle's sentences have a fixed length and no unknown words, so EOS and UNK are never written.
_SPECIAL, _FIRST_WORD = SpecialTokens(eos=(), unk=None, reserved=(2, 3)), len(SPECIAL_WORDS)


@dataclass(frozen=True)
class SyntheticSettings(UnconditionalSettings):
    task: str = "synthetic"
    max_length: int = bounded(20, at_least=2, at_most=WORDS)
    temperatures: str = "0.8,0.9,1.0,1.1"
    data: OracleSettings = OracleSettings()


class SyntheticTask(UnconditionalTask):
    """The oracle's word `n` has the id `n + _FIRST_WORD`."""

    metrics: Sequence[str] = ("Oracle-NLL", "Distinct", "NLL")
    trade_offs = (("Oracle-NLL", "NLL"),)

    def __init__(self, settings: SyntheticSettings, past: Past) -> None:
        source, length = settings.data, settings.max_length
        self._oracle, self.data_name, self.notice = load_oracle(source)
        counts = source.sentences, settings.val_samples, settings.test_samples
        keys = jax.random.split(jax.random.key(source.seed), len(counts))
        text = {
            name: Ragged.of(oracle_text(self._oracle, key, count, length) + _FIRST_WORD)
            for key, name, count in zip(keys, SPLITS, counts, strict=True)
        }
        words = map(str, range(len(self._oracle.embedding)))
        super().__init__(settings, _tokenizer((*SPECIAL_WORDS, *words)), text)
        # Not of the text: rounding on another machine may change a word here and there.
        weights = b"".join(map(np.ndarray.tobytes, self._oracle))
        self.fingerprint = hashlib.sha256(weights).hexdigest()
        self.digests = {}  # All its text follows from the oracle and the settings.

    def score(self, split: str, tokens: list[np.ndarray]) -> tuple[dict[str, float], list[Output]]:
        return self._scores(np.stack(tokens)), self.outputs(tokens)

    def baselines(self, split: str) -> dict[str, dict[str, float]]:
        scores = self._scores(self.sentences[split].values.reshape(-1, self.settings.max_length))
        return {"the oracle": scores | {"NLL": scores["Oracle-NLL"]}}

    def _scores(self, tokens: np.ndarray) -> dict[str, float]:
        return {
            "Oracle-NLL": float(oracle_nll(self._oracle, tokens - _FIRST_WORD).mean()),
            "Distinct": 100 * len(np.unique(tokens, axis=0)) / len(tokens),
        }


def restore_synthetic(settings: SyntheticSettings, folder: Path) -> UnconditionalPipeline:
    return UnconditionalPipeline(
        settings, _tokenizer(Vocabulary.load(folder / "vocabulary.json").words)
    )


def _tokenizer(words: tuple[str, ...]) -> BenchmarkWords:
    return BenchmarkWords(Vocabulary(words, _SPECIAL), LineSettings())
