"""How an algorithm is made from its settings, once, before anything is traced."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nwsil.algorithms.base import Algorithm, Keywords
from nwsil.algorithms.settings import PhaseSettings, TransportSettings
from nwsil.data.reward_words import RewardWords
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.rewards.corpus_bleu import CorpusTable
from nwsil.rewards.ngrams import NgramTable


class TrainingText:
    """What algorithms ask about the training references. A task answers what its methods ask."""

    has_unanswered = False  # Whether some inputs have no reference, and only a checker's reward.

    @cached_property
    def word_vectors(self) -> np.ndarray:
        """`[ids, dim]` unit rows for every id that a reference may hold, or zeros for none."""
        raise NotImplementedError

    @cached_property
    def ngram_table(self) -> NgramTable:
        """Document frequencies, with EOS counted as a word."""
        raise NotImplementedError

    @cached_property
    def reward_words(self) -> RewardWords | None:
        """What rewards see in place of the model's tokens, if those are not words."""
        return None

    def word_counts(self) -> np.ndarray:
        """`[vocabulary]` frequencies."""
        raise NotImplementedError

    def target_tokens(self) -> np.ndarray | None:
        """The ids that a reference may hold, if they are few of the vocabulary's."""
        return None

    def corpus_table(self) -> CorpusTable | None:
        """All the text, if a pool is to be scored by F1-BLEU. Else the discriminator scores it."""
        return None


class Context(NamedTuple):
    """What an algorithm knows of its run.

    `max_length` is that of a sample, with its EOS.
    """

    vocabulary: Vocabulary
    detokenize: Callable[[np.ndarray], str]
    text: TrainingText
    max_length: int
    transport: TransportSettings
    keywords: Keywords | None = None


class Method(NamedTuple):
    """What a phase's `objective` names.

    Attributes:
      settings: the fields of the phase's section in the config.
      build: `(settings, context) -> Algorithm`.
      check: raises `InputError` for settings that this method cannot use, before data is read.
        Each `{}` in its message becomes the section's name.
    """

    settings: type[PhaseSettings]
    build: Callable[[Any, Context], Algorithm]
    check: Callable[[Any], None] = lambda settings: None
