"""What devices do with their own models and data: train, and be scored."""

from functools import partial

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree
from cflenv.common.types import Batch, Update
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
        # The backward pass takes twice the multiplications and additions of the forward one.
        self.num_operations = 6 * architecture.num_multiplications * self.learner.samples_per_round

    def initial_message(self, random: Random) -> Tensor:
        return self.learner.encode(self.objective.architecture.initial(random))

    def draw(self, device_data: Tree, random: Random) -> Batch:
        """The samples for one round of training."""
        size = self.learner.samples_per_round
        return self.task.draw(device_data, random, "batch", self.num_learners, size)

    def train(self, models: Tensor, batch: Batch, random: Random, purpose: str = "") -> Update:
        """Training for another ``purpose`` than the learners' own has draws of its own."""
        context = TrainingContext(
            self.objective,
            random.round[:, None, None],
            lambda stream, count: random.normal(purpose + stream, models.shape[1], count),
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
