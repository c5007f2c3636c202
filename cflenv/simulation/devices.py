"""What devices do with their own models and data: train, and be scored."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree, choose, map_tree
from cflenv.common.types import Batch, Update
from cflenv.learning.clipping import Clipping
from cflenv.learning.learners import TrainingContext
from cflenv.learning.objective import Objective
from cflenv.scenario import Scenario


class Devices:
    """Joins a scenario's data, model and learner.

    Devices come in three nested groups, each of which takes the first rows. *Honest* ones count in
    results, *agents* are driven by the policy, and *learners* hold a model.
    """

    def __init__(self, scenario: Scenario, torch_device: torch.device) -> None:
        self.scenario = scenario
        self.learner = scenario.learner
        network = scenario.network
        self.num_honest, self.num_agents = network.num_honest, scenario.num_agents
        # An attacker's privacy noise is drawn with its training, and its beacon needs a model.
        attackers_train = (
            scenario.attack.trains
            or scenario.privacy.clip_norm is not None
            or scenario.observation.has_rich_beacons
        )
        self.num_learners = network.num_devices if attackers_train else network.num_honest
        self.task = scenario.data.load(torch_device)
        architecture = scenario.model.build_for(self.task.input_shape, self.task.num_outputs)
        self.objective = Objective(architecture, self.task)
        self.num_weights = architecture.num_weights
        self.num_values = self.learner.num_values(self.num_weights)
        self.num_sent = self.num_values - architecture.num_private
        num_parts = self.num_values // self.num_weights
        self.payload_bits = scenario.compression.payload_bits(
            num_parts, self.num_sent // num_parts, scenario.radio.bits_per_value
        )
        self._check(architecture.num_statistics)

    @property
    def num_operations(self) -> int:
        """Of a round's training. A backward pass takes twice a forward one's."""
        return 6 * self.objective.architecture.num_multiplications * self.learner.samples_per_round

    def initial_message(self, random: Random) -> Tensor:
        return self.learner.encode(self.objective.architecture.initial(random))

    def draw(self, device_data: Tree, random: Random) -> Batch:
        """The samples for one round of training."""
        size = self.learner.samples_per_round
        return self.task.draw(device_data, random, "batch", self.num_learners, size)

    def trained(self, models: Tensor, moments: Tree, device_data: Tree, random: Random) -> Update:
        """A round of the learners' own training."""
        learner = self.learner
        if not self.scenario.privacy.per_sample:
            return self.train(models, self.draw(device_data, random), random, moments=moments)
        shape = self.num_learners, learner.local_steps, learner.batch_size
        batch = self.task.draw_poisson(device_data, random, *shape)
        # The update after the last round is never sent, but attackers read it, so it holds no data.
        is_sent = (random.round < self.scenario.num_rounds)[:, None, None, None]
        update = self.train(
            models, Batch(batch.inputs, batch.targets * is_sent), random, moments=moments
        )
        # A loss on its own data would be one more release.
        loss = self.task.validation_loss(device_data, self.objective, update.message, random)
        return replace(update, batch=map_tree(self._usual_part, batch), loss=loss)

    def train(
        self, models: Tensor, batch: Batch, random: Random, purpose: str = "", moments: Tree = None
    ) -> Update:
        """Training for another ``purpose`` than the learners' own has draws of its own."""
        privacy, num_rows = self.scenario.privacy, models.shape[1]

        def noise(step: int, count: int) -> Tensor:
            return privacy.gradient_noise(random, step, num_rows, count)

        context = TrainingContext(
            self.objective,
            random.round[:, None, None],
            lambda stream, count: random.normal(purpose + stream, num_rows, count),
            moments,
            Clipping(privacy.clip_norm or 0, noise) if privacy.per_sample and not purpose else None,
        )
        return self.learner(models, batch, context)

    def replay(self, start: Tensor, batch: Batch, round: Tensor) -> Update:
        """Training as someone who does not know its random draws can repeat it."""
        return self.learner(start, batch, TrainingContext(self.objective, round))

    def rewarded_loss(self, weights: Tensor, device_data: Tree, random: Random) -> Tensor:
        if self.scenario.reward.loss_on == "validation":
            return self.task.validation_loss(device_data, self.objective, weights, random)
        batch = self.task.draw(
            device_data, random, "reward", self.num_agents, self.learner.batch_size
        )
        return self.objective.loss(weights, batch)

    def test(self, models: Tensor, device_data: Tree, random: Random) -> dict[str, Tensor]:
        """Test results per honest device. A diverged model's NaN becomes float32's maximum."""
        weights = self.learner.weights(models[:, : self.num_honest])
        outputs = partial(self.objective.outputs, weights)
        results = {
            **self.task.metrics(device_data, self.objective, weights, random),
            **self.scenario.attack.metrics(outputs, self.task.test, self.task.input_shape),
            "disagreement": (weights - weights.mean(1, keepdim=True)).norm(dim=-1),
        }
        largest = torch.finfo(torch.float32).max
        return {name: value.nan_to_num(largest) for name, value in results.items()}

    def _usual_part(self, samples: Tensor) -> Tensor:
        """As many of each step's padded samples as an attack expects."""
        by_step = samples.unflatten(2, (self.learner.local_steps, -1))
        return by_step[:, :, :, : self.learner.batch_size].flatten(2, 3)

    def _check(self, num_statistics: int) -> None:
        scenario, per_sample = self.scenario, self.scenario.privacy.per_sample
        # An attacker's copy of a client's data would be released a second time.
        needed = (
            scenario.network.num_devices if scenario.privacy.noise_multiplier else self.num_honest
        )
        if (num_clients := self.task.num_clients(scenario.partition) or needed) < needed:
            raise ValueError(
                f"the data has {num_clients} clients, but {needed} devices need one each; "
                "lower network.num_honest, and under noise network.num_byzantine too"
            )
        if per_sample:
            self.task.num_rows(scenario.partition, scenario.network.num_devices)
        if num_statistics and per_sample:
            raise ValueError(
                "batch norm mixes the samples that privacy.per_sample must keep apart; "
                "use GroupNorm or LayerNorm"
            )
        if (num_statistics or per_sample) and not self.learner.is_optimizer:
            cause = "privacy.per_sample" if per_sample else "a model with batch norm"
            raise ValueError(f'{cause} needs the learner "sgd" or "adam"')


def only_of(active: Tensor, update: Update, last_moments: Tree) -> Update:
    """The update in which only the ``active`` devices have trained."""
    before = last_moments or map_tree(torch.zeros_like, update.moments)
    return replace(
        update,
        message=choose(active, update.message, update.start),
        carried=map_tree(lambda each: each * active[..., None], update.carried),
        moments=map_tree(partial(choose, active), update.moments, before),
    )
