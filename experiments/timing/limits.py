"""The least time that this machine could take for a round."""

from dataclasses import dataclass
from functools import partial

import torch

from cflenv.experiments.timing.stopwatch import Stopwatch, side
from cflenv.learning.products import affine
from cflenv.scenario import Scenario
from cflenv.simulation.devices import Devices


@dataclass(frozen=True)
class Machine:
    flops: float  # the best matrix product, by torch or by our own kernel
    bytes_per_s: float  # of main memory

    @classmethod
    def measure(cls, watch: Stopwatch) -> Machine:
        square, source = torch.ones(512, 512), torch.ones(2**26)
        inputs, layers = torch.ones(64, 256), torch.ones(1, 8, 256, 16)
        blas_ms, kernel_ms, copy_ms = watch.race(
            side(partial(torch.mm, square, square)),
            side(partial(affine, inputs, layers)),
            side(partial(torch.empty_like(source).copy_, source)),
        )
        per_ms = max(2 * 512**3 / blas_ms, 2 * 64 * layers.numel() / kernel_ms)
        return cls(1000 * per_ms, 1000 * 2 * source.nbytes / copy_ms)

    def least_ms(self, scenario: Scenario, num_networks: int) -> float:
        """The larger of the dense matrix products at the peak, and the least memory traffic.

        Traffic is each message written and read once, and each sample read once.
        """
        devices, network = Devices(scenario, torch.device("cpu")), scenario.network
        batch_size = scenario.learner.samples_per_round
        # Forward and gradient; `bayes` does both again, for variances and for Σg².
        passes = 2 * devices.num_values // devices.num_weights
        rewarded = scenario.learner.batch_size
        if scenario.reward.loss_on == "validation":
            rewarded = scenario.data.num_scored
        num_forwards = (
            devices.num_learners * batch_size * passes
            + devices.num_agents * rewarded
            + network.num_byzantine * batch_size
        )
        num_features = devices.task.test.inputs.shape[-1]
        num_bytes = 4 * network.num_devices * (2 * devices.num_values + batch_size * num_features)
        seconds = max(
            2 * num_forwards * devices.num_weights / self.flops, num_bytes / self.bytes_per_s
        )
        return 1000 * num_networks * seconds
