"""Drives self-critical.pytorch's `newfc` model, unchanged, on nwsil's batches."""

import argparse
import collections
import contextlib
import io
import itertools
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import FROZEN_RATE
from nwsil.algorithms.base import Batch
from nwsil.algorithms.registry import RlSettings
from nwsil.algorithms.settings import PhaseSettings
from nwsil.special_tokens import SpecialTokens
from nwsil.tasks.captions.images import CaptioningSettings, ImageCaptionTask

_PEER_FIELDS = {
    "caption_model": "newfc",
    "num_layers": 1,
    "att_feat_size": 1,
    "att_hid_size": 1,
    "label_smoothing": 0,
    "use_ppo": 0,
    "structure_loss_type": "seqnll",
    "sc_sample_method": "greedy",
    "sc_beam_size": 1,
    "train_sample_method": "sample",
    "train_beam_size": 1,
    "cider_reward_weight": 1,
    "bleu_reward_weight": 0,
}


class TorchCaptioner:
    def __init__(
        self,
        checkouts: list[str],
        task: ImageCaptionTask,
        run: CaptioningSettings,
        samples: int,
        device: str = "cpu",
    ) -> None:
        sys.path[:0] = checkouts
        from captioning import models
        from captioning.modules.loss_wrapper import LossWrapper

        torch.manual_seed(run.seed)
        options = argparse.Namespace(
            vocab_size=len(task.pipeline.vocabulary) - 1,
            vocab=dict(enumerate(task.pipeline.vocabulary.words)),
            input_encoding_size=run.model.embedding_size,
            rnn_size=run.model.hidden_size,
            drop_prob_lm=run.model.dropout,
            max_length=run.max_length,
            fc_feat_size=task.split("val").inputs(np.zeros(1, int)).shape[1],
            train_sample_n=samples,
            **_PEER_FIELDS,
        )
        self._task, self._model, self._device = task, models.setup(options).to(device), device
        self._loss = LossWrapper(self._model, options)
        self._optimizer = torch.optim.Adam(self._model.parameters())
        _load_document_frequencies(task)

    def pretrain(self, phase: PhaseSettings, steps: int) -> None:
        stream = self._task.stream(phase, 0)
        for step in range(steps):
            rate = phase.learning_rate * (1 - step / steps)
            self._update(stream.batch(step), rate, self_critical=False)

    def stepper(self, phase: RlSettings, calls: int, steps: int) -> Callable[[], None]:
        """Takes SCST steps on the batches of a `harness.Stepper`. They are made beforehand."""
        stream = self._task.stream(phase, 0)
        batches = itertools.cycle([stream.batch(step) for step in range(calls * steps)])

        def call() -> None:
            for batch in itertools.islice(batches, steps):
                self._update(batch, FROZEN_RATE, self_critical=True)
            if self._device == "cuda":
                torch.cuda.synchronize()

        return call

    def sample_length(self) -> float:
        """The mean number of words in a sample."""
        features = self._tensor(self._task.stream(RlSettings(batch_size=400), 0).batch(0).inputs)
        with torch.no_grad():
            words, _ = self._model(
                features, None, None, mode="sample", opt={"sample_method": "sample"}
            )
        return float((words > 0).sum(1).float().mean())

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    def _update(self, batch: Batch, rate: float, *, self_critical: bool) -> None:
        labels = self._tensor(np.pad(_ended_by_zero(batch.target.tokens), ((0, 0), (1, 0))))
        masks = self._tensor(np.pad(batch.target.mask, ((0, 0), (1, 0)))).float()
        references = _references(batch) if self_critical else []
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad()
        with contextlib.redirect_stdout(io.StringIO()):
            result = self._loss(
                *(self._tensor(batch.inputs), None, labels, masks, None),
                *(references, torch.arange(len(references)), self_critical, False, False),
            )
        result["loss"].backward()
        torch.nn.utils.clip_grad_value_(self._model.parameters(), 0.1)
        self._optimizer.step()


def _ended_by_zero(tokens: np.ndarray) -> np.ndarray:
    return np.where(np.isin(tokens, SpecialTokens().eos), 0, tokens).astype(np.int64)


def _references(batch: Batch) -> list[np.ndarray]:
    tokens, mask = batch.references
    return [_ended_by_zero(rows[real.any(1)]) for rows, real in zip(tokens, mask, strict=True)]


def _load_document_frequencies(task: ImageCaptionTask) -> None:
    """The peer reads them from `data/NAME.p` in the working directory, so write that file."""
    from captioning.utils.rewards import array_to_str, init_scorer
    from pyciderevalcap.ciderD.ciderD_scorer import precook

    images = task.stream(RlSettings(), 0).inputs
    everything = task.stream(RlSettings(batch_size=images), 0).batch(0)
    counts = collections.Counter(
        gram
        for rows in _references(everything)
        for gram in set().union(*(precook(array_to_str(row)) for row in rows))
    )
    table = {"document_frequency": collections.defaultdict(float, counts), "ref_len": images}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("data").mkdir()
        Path("data/frequencies.p").write_bytes(pickle.dumps(table))
        init_scorer("frequencies")
