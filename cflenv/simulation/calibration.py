"""Fitting the fast leakage score to real attacks on a scenario's own data, model and learner."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cflenv.common.files import write_atomically
from cflenv.common.randomness import Random, episode_key
from cflenv.common.tensors import map_tree
from cflenv.learning.downloads import cache_folder
from cflenv.privacy import Setup
from cflenv.privacy.dlg import choose_attacks, mount, strongest
from cflenv.privacy.estimate import Estimate
from cflenv.privacy.law import LAWS, USUAL_UNITS, Law, fitted_law
from cflenv.privacy.tracking import Tracker
from cflenv.privacy.wiretap import Case, Wiretap
from cflenv.scenario import Scenario
from cflenv.simulation.round import Simulation

# Raise it when the attacks or this procedure change, or saved laws would outlive them.
_VERSION = 1
ROUNDS = (0, 1, 2, 4, 7, 12, 20, 35, 60, 99)
LINKS_PER_ROUND = 12
ITERATIONS = 300
# Each network's chance that a device asks a neighbor. Few links leave receivers best informed.
_EAGERNESS = (0.35, 0.5, 0.7, 1.0)
_MAX_DEVICES = 8
_STIFFNESS = 0.03
# The other attacks add little to these, and would double the time.
_ATTACKS = ("inverting_gradients", "dlg")
_DENSE_ATTACKS = ("analytic", "factorization", "overcomplete")


def calibrated(simulation: Simulation) -> Setup:
    """Its protocol with a law, which is fitted once and then kept in the cache folder."""
    plain = Simulation(_plain(simulation.scenario), torch.device("cpu"), len(_EAGERNESS))
    path = cache_folder() / "leakage" / f"{_digest(plain)}.json"
    if (law := _saved(path)) is None:
        law = _fitted(plain)
        # A cache that cannot be written costs only time.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(law._asdict()).encode())
    return replace(simulation.protocol, law=law)


def _saved(path: Path) -> Law | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        constants = json.loads(path.read_bytes())
        return Law(*(float(constants[name]) for name in Law._fields))
    return None


def _plain(scenario: Scenario) -> Scenario:
    """Its way of learning, in a small network without attackers whose links cost nothing."""
    privacy = {key: getattr(scenario.privacy, key) for key in scenario.privacy.shared_keys}
    kept = {name: getattr(scenario, name) for name in ("data", "partition", "model", "learner")}
    return Scenario.model_validate(
        {
            **kept,
            "num_rounds": min(scenario.num_rounds, ROUNDS[-1] + 1),
            "network": {
                "num_honest": min(scenario.network.num_honest, _MAX_DEVICES),
                "num_byzantine": 0,
            },
            "radio": {"bandwidth_hz": 1e12},
            "privacy": {**privacy, "kind": "none", "collusion": False},
            "reward": {"loss_on": "local"},
        }
    )


def _digest(simulation: Simulation) -> str:
    """Of content, since a file may change under its name, and a module has none."""
    plain, devices = simulation.scenario, simulation.devices
    data = plain.data.model_copy(update={"source": ""})
    about = _VERSION, ROUNDS, LINKS_PER_ROUND, ITERATIONS, plain.model_copy(update={"data": data})
    key = torch.zeros(1, dtype=torch.long)
    random = Random(key, key)
    batch = devices.draw(devices.task.deal(plain.partition, devices.num_learners, random), random)
    initial = devices.objective.architecture.initial(random)
    assert simulation.protocol.inputs is not None
    digest = hashlib.sha256(repr(about).encode())
    outputs = devices.objective.outputs(initial, devices.task.test.inputs[:8])
    for each in simulation.protocol.inputs.mean, batch.inputs[0, 0], batch.targets[0, 0], outputs:
        digest.update(each.numpy(force=True).round(3).tobytes())
    return digest.hexdigest()[:32]


def _fitted(simulation: Simulation) -> Law:
    setup = replace(simulation.protocol, law=LAWS["sgd"])
    if not (recorded := _recorded(simulation, setup)):
        return LAWS["sgd"]
    kinds = _ATTACKS + _DENSE_ATTACKS * (setup.first_layer is not None)
    attacks = choose_attacks(setup, kinds, iterations=ITERATIONS)
    case, causes = map_tree(lambda *parts: torch.cat(parts), *recorded)
    # Links of as many rounds are attacked as one batch anyway.
    batches = [case.intercept.num_rounds == each for each in case.intercept.num_rounds.unique()]
    leakage = torch.zeros_like(causes[:, 0])
    with tqdm(desc="Calibrating the leakage score, once", total=len(leakage) * len(attacks)) as bar:
        for links in batches:
            found = []
            for attack in attacks:
                found.append(mount(setup, attack, _only(case, links))[1]["leakage"])
                bar.update(len(found[-1]))
            leakage[links] = strongest(found)
    clarity, num_samples, round = causes.double().unbind(1)

    def errors(law: Law) -> np.ndarray:
        return (law(clarity, num_samples, round, USUAL_UNITS) - leakage).numpy()

    return fitted_law(errors, _STIFFNESS)


def _recorded(simulation: Simulation, setup: Setup) -> list[tuple[Case, Tensor]]:
    """Links of training episodes, each with its clarity, number of samples and round."""
    scenario, estimate, wiretap = simulation.scenario, Estimate(), Wiretap(Tracker(setup))
    state = simulation.start([episode_key(0, episode) for episode in range(len(_EAGERNESS))])
    initial = state.update.start[:, 0]
    recording, known = wiretap.start(initial), estimate.start(setup, initial, state.random)
    eagerness, found = initial.new_tensor(_EAGERNESS)[:, None, None], []
    for round in range(scenario.num_rounds):
        random, slots = state.random, state.neighbors.mutual.shape[1:]
        state, result = simulation.step(state, eagerness - random.uniform("requests", *slots))
        (tapped,), recording = wiretap(recording, result.evidence)
        (score,), known = estimate.scores(setup, known, result.evidence)
        if round in ROUNDS and tapped.exposed.any():
            # As many from each network, though some have far more links.
            draws = random.uniform("attacked links", *slots).mul_(tapped.exposed).flatten(1)
            least = draws.topk(LINKS_PER_ROUND // len(_EAGERNESS)).values[:, -1:]
            links = (draws >= least).view_as(tapped.exposed) & tapped.exposed
            causes = score.clarity, score.num_samples, torch.full_like(score.clarity, round)
            found.append((tapped.case(links), torch.stack(causes, -1)[links]))
    return found


def _only(case: Case, links: Tensor) -> Case:
    return map_tree(lambda values: values[links], case)
