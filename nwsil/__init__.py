"""Losses, rewards and decoders that know about meaning, and the tools around them.

Only the names here are public. Each loads on first use, so `import nwsil` costs nothing.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "transport.solvers": ["Transport", "ipot"],
    "transport.entropic": ["sinkhorn"],
    "transport.gap": ["optimality_gap"],
    "rewards.wasserstein": ["wasserstein_reward", "nested_wasserstein_reward"],
    "rewards.wasserstein_f": ["wasserstein_f_reward"],
    "rewards.ngrams": ["ngram_table", "cider_reward", "bleu_reward"],
    "sampling.policy": ["Policy", "Decoded"],
    "sampling.rollout": ["sample", "greedy_decode"],
    "sampling.beam": ["beam_search"],
    "sampling.soft_argmax": ["soft_argmax_decode"],
    "sampling.ensemble": ["ensemble"],
    "sampling.hamming": ["sample_hamming", "hamming_log_partition"],
    "sampling.edit": ["sample_edit"],
    "sampling.similar": ["sample_similar"],
    "objectives.token_table": ["token_table", "TokenTable"],
    "objectives.token_smoothing": ["token_smoothing_loss"],
    "objectives.sequence_smoothing": ["importance_weights", "lazy_hamming_loss"],
    "objectives.likelihood": ["sequence_log_prob"],
    "objectives.policy_gradient": [
        "advantages",
        "direct_imitation_weights",
        "indirect_imitation_bonus",
    ],
    "replay.per_input": ["ReplayBuffer"],
    "replay.pool": ["ReplayPool"],
    "replay.schedule": ["ImitationSchedule"],
    "evaluation.metrics.set_bleu": ["set_bleu", "self_bleu"],
    "evaluation.scoring": ["score", "Scores", "Scorer", "idf_table"],
    "evaluation.text_reward": ["TextReward"],
    "library.lexicon": ["lexicon", "Lexicon"],
    "library.tok_seq": ["tok_seq_loss", "tok_seq_samples"],
    "library.wsil_step": ["wsil_step"],
    "library.whole_words": ["WholeWords"],
    "reports.explanation": ["explain", "Explanation"],
    "data.tokenizers.languages": ["tokenize"],
    "data.vectors": ["word_vectors"],
    "trainer": ["train"],
    "tasks.trained": ["load", "Trained"],
    "models.generator": ["Generator"],
    "errors": ["InputError"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nwsil' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nwsil.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
