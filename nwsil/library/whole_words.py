"""Rewards on whole words for a model that writes subwords, in a user's own loop."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from nwsil.algorithms.base import Batch, Groups, Rollouts, Text
from nwsil.algorithms.method import Context, TrainingText
from nwsil.algorithms.reward_tables import BLEU_ALONE, Rewards, RewardSettings, load_rewards
from nwsil.algorithms.rewards import score
from nwsil.algorithms.settings import TransportSettings
from nwsil.algorithms.text import text_reader
from nwsil.array_files import PathLike
from nwsil.arrays import Sequences, check_shapes, padding_last
from nwsil.data.reward_words import RewardWords, Side
from nwsil.data.tokenizers.foreign import ForeignTokenizer
from nwsil.data.tokenizers.languages import WordRules
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.errors import InputError
from nwsil.evaluation.trainer_calls import reference_groups
from nwsil.library.lexicon import special_ends
from nwsil.meshes import on_any_mesh
from nwsil.special_tokens import SpecialTokens

REWARDS = {
    "cider": RewardSettings(),
    "bleu": BLEU_ALONE,
    "wasserstein": RewardSettings(cider=0.0, wasserstein=1.0),
    "wasserstein-f": RewardSettings(cider=0.0, wasserstein_f=1.0),
}
Reward = Literal["cider", "bleu", "wasserstein", "wasserstein-f"]
compiled_score = on_any_mesh(jax.jit(score))


class WholeWords:
    """Decodes tokens and cuts their text into words, as the trainer does between two programs.

    It works on the host, so call it, or the step that you give it to, outside `jit`. The rewards
    themselves are compiled.

    Args:
      tokenizer: as for `lexicon`.
      texts: the training text, for IDF: a string, or a list of references, for each input.
      end: as for `lexicon`.
      vectors: as for `lexicon`.
    """

    def __init__(
        self,
        tokenizer: Any,
        texts: Iterable[str | Sequence[str]],
        *,
        end: int | Sequence[int] | None = None,
        vectors: PathLike = "",
    ) -> None:
        foreign = ForeignTokenizer.of(tokenizer)
        ends = special_ends(foreign, end)
        groups = list(filter(None, reference_groups(texts, "texts")))
        if len(groups) < 2:
            raise InputError("IDF needs the texts of many inputs. Give the training set's.")

        def decode(ids: Any) -> str:
            return foreign.decode([[x for x in ids if x not in ends and x < foreign.size]])[0]

        no_source = np.zeros(0, np.int32)
        encoded = (foreign.encode(list(group)) for group in groups)
        inputs = [(no_source, [np.array(ids, np.int32) for ids in rows]) for rows in encoded]
        how = WordRules.of(text for group in groups for text in group)
        side = Side(decode, ends)
        text = TrainingText()
        text.reward_words = RewardWords(inputs, side, side, str(vectors), how)
        vocabulary = Vocabulary((), SpecialTokens(bos=None, eos=ends, unk=None))
        context = Context(vocabulary, decode, text, 0, TransportSettings(masses="idf"))

        @cache
        def parts(reward: str, nested: bool) -> tuple[Rewards, Any]:
            weights = REWARDS[reward]
            reader = text_reader(weights, context, nested=nested, skip_stored=nested)
            return load_rewards(weights, context, nested=nested), reader

        self._parts = parts

    def rewards(self, samples: tuple, references: tuple, reward: Reward = "wasserstein-f") -> Array:
        """`[batch, count]` rewards of `samples`, each against its input's `references`.

        Args:
          samples: `(tokens, mask)`, each `[batch, count, length]`.
          references: likewise, of any count and length.
          reward: "cider", "bleu", "wasserstein" (with IDF masses) or "wasserstein-f".
        """
        check_shapes(
            samples=(samples[0], "batch count n"),
            samples_mask=(samples[1], "batch count n"),
            references=(references[0], "batch other m"),
            references_mask=(references[1], "batch other m"),
        )
        sentences = Groups(samples=_on_host(samples))
        truths = _on_host(references)
        tables, text = read(self, sentences, truths, reward, nested=False)
        return compiled_score(tables, sentences, truths, text).task.samples


def read(
    words: WholeWords, sentences: Groups, references: Sequences, reward: str, *, nested: bool
) -> tuple[Rewards, Text]:
    """The tables of `reward`, and what the host finds in the text of `sentences`."""
    if reward not in REWARDS:
        raise ValueError(f"`reward` is {reward!r}. Choose from: {', '.join(REWARDS)}.")
    tables, reader = words._parts(reward, nested)
    on_host = Groups(*(group and _on_host(group) for group in sentences))
    batch: Any = Batch(np.zeros(0), None, _on_host(references), references)
    return tables, reader(Rollouts(on_host), batch)


def _on_host(sentences: tuple) -> Sequences:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in sentences[:2]):
        raise ValueError(
            "Whole words are read on the host. Make this call outside `jit`, between the program "
            "that samples and the one that learns."
        )
    return jax.device_get(padding_last(*jax.device_get(sentences[:2])))
