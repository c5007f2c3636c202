"""What everyone knows about a scenario, in the form that the privacy part takes."""

import math
from dataclasses import replace

import torch

from cflenv.privacy import noise
from cflenv.privacy.setup import FirstLayer, InputStatistics, Setup
from cflenv.scenario import Scenario, ScenarioLike, load_scenario
from cflenv.simulation.devices import Devices

_PIXEL_DEVIATION = 0.3


def public_protocol(devices: Devices, num_slots: int) -> Setup:
    task, learner, network = devices.task, devices.learner, devices.scenario.network
    values = torch.arange(devices.num_values, device=task.test.inputs.device)
    weights = values[: devices.num_weights]
    rate, inputs, first_layer = learner.precision_rate, None, None
    if (samples := task.train_inputs) is not None:
        variance, mean = torch.var_mean(samples, 0, correction=0)
        bounds = min(float(samples.min()), 0), max(float(samples.max()), 1)
        scale = (
            1 if len(task.input_shape) == 3 else float(variance.mean().sqrt()) / _PIXEL_DEVIATION
        )
        inputs = InputStatistics(mean, variance, float(mean.mean()), bounds, scale)
    if layers := devices.objective.architecture.dense_layers(weights):
        first_layer = FirstLayer(layers[0], max(layer.shape[-1] for layer in layers))
        if rate is not None:
            first_layer = replace(first_layer, precisions=layers[0] + len(weights), rate=rate)
    return Setup(
        num_rounds=devices.scenario.num_rounds,
        num_honest=devices.num_honest,
        num_curious=network.curious_rows,
        num_devices=network.num_devices,
        num_slots=num_slots,
        input_shape=task.input_shape,
        num_outputs=task.num_outputs,
        inputs=inputs,
        first_layer=first_layer,
        batch_size=learner.batch_size,
        samples_per_step=learner.samples_per_step,
        local_steps=learner.local_steps,
        learner=learner,
        replay=devices.replay,
        # Training never takes a precision below the prior's, which a message holds as 0.
        least_message=torch.where((values >= len(weights)) & (rate is not None), 0, -torch.inf),
    )


def epsilon(scenario: ScenarioLike, delta: float = 1e-5) -> float:
    """The ε at ``delta`` of all that an honest device sends in an episode.

    It is infinite without noise, and where the device's data reaches others around the noise.
    Noise that a policy chooses earns nothing, since it may choose none. Under ``[vary]`` it is
    that of the worst episode that training or evaluation can draw.

    >>> epsilon("small")
    inf
    """
    return max(_spent(each, delta) for each in load_scenario(scenario).cases())


def _spent(scenario: Scenario, delta: float) -> float:
    multiplier, learner = scenario.privacy.noise_multiplier, scenario.learner
    if scenario.privacy.per_sample:
        task = scenario.data.load(torch.device("cpu"))
        rate = min(
            learner.batch_size / task.num_rows(scenario.partition, scenario.network.num_devices), 1
        )
        spent = noise.sampled_epsilon(
            multiplier, rate, scenario.num_rounds * learner.local_steps, delta
        )
    else:
        spent = noise.epsilon(multiplier, scenario.num_rounds, delta)
    return math.inf if _bypasses_noise(scenario) else spent


def _bypasses_noise(scenario: Scenario) -> bool:
    """A rule or an attack shows in the device's next message, and a policy in its links."""
    observed = scenario.observation.space(scenario.network.num_neighbors)
    observes_data = scenario.reward.loss_on == "local" and "own_loss" in observed
    rule = scenario.aggregation
    return observes_data or rule.reads_data or rule.reads_sizes or scenario.attack.reads_data
