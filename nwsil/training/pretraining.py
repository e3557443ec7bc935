"""Maximum likelihood for a generator without inputs, while its discriminator learns beside it."""

from jax import Array

from nwsil.arrays import PyTree
from nwsil.training.critic_settings import MethodSettings, PretrainingSettings
from nwsil.training.discrimination import Discriminated, FreeTask, gradient_only, manager_cosines
from nwsil.training.maximum_likelihood import MaximumLikelihood
from nwsil.training.network import Network
from nwsil.training.objective import Report, tally
from nwsil.training.task import Batch


class Pretraining(Discriminated):
    """LeakGAN's Manager meanwhile learns where the features of real sentences go."""

    def __init__(self, task: FreeTask, run: MethodSettings, phase: PretrainingSettings) -> None:
        super().__init__(task, run, phase)
        self._likelihood, self._leaks = MaximumLikelihood(task, run, phase), run.leaks

    def loss(
        self, network: Network, constants: PyTree, memory: PyTree, batch: Batch, keys: Array
    ) -> tuple[Array, Report]:
        loss, report = self._likelihood.loss(network, constants, memory, batch, keys)
        if not self._leaks:
            return loss, report
        steering, _ = manager_cosines(network, batch.target)
        metrics = {"goal_cosine": tally(steering, batch.target.mask)}
        return loss - gradient_only(steering.sum()), report._replace(metrics=metrics)
