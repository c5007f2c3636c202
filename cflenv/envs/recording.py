"""What there is to see of an episode."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cflenv.envs.batched import BatchedEnv, Step
from cflenv.envs.conversion import Arrays, team_means, to_arrays
from cflenv.network.graph import own_rows
from cflenv.simulation import Simulation, State
from cflenv.simulation.groups import Groups


@dataclass(frozen=True)
class Picture:
    """One network in its latest round. Links are rows of ``[sender, receiver]``."""

    round: int
    position_m: np.ndarray  # [devices, 2]
    reach_m: float  # the largest coordinate of any device so far
    active: np.ndarray  # [devices]
    num_curious: int
    delivered: np.ndarray
    dropped: np.ndarray  # agreed on, but nothing came through in this round
    curves: Arrays  # the honest devices' means from round 0 on; NaN where not measured


class EpisodeRecorder:
    """Follows the episodes that an environment has just begun."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env = env
        self.shown = env.inspect(_scene)
        self.reach_m = self.shown.reach_m
        self.agreed = self.delivered = torch.zeros(0, 3, dtype=torch.long)
        self.measures = [to_arrays(team_means(env.test()))]

    def record(self, before: Groups, step: Step) -> None:
        """Take in the last step, which was made from the state ``before``."""
        env = self.env
        assert env.decision is not None
        agreed, delivered = [], []
        for group, scores, evidence in zip(
            before.members, before.split(env.decision.scores), env.evidence_by_group, strict=True
        ):
            for phase in group.simulation.phases(group.state, scores):
                receiver = phase.peers.device
                agreed.append(_links(group.networks, phase.sends, own_rows(receiver), receiver))
            for inbox in (each.inbox for each in evidence.exchanges):
                sender = inbox.sender
                delivered.append(_links(group.networks, inbox.valid, sender, own_rows(sender)))
        self.agreed, self.delivered = torch.cat(agreed), torch.cat(delivered)
        # Devices have moved on since, but the links were made from where they stood.
        self.shown = before.inspect(_scene)
        self.reach_m = self.reach_m.maximum(self.shown.reach_m)
        self.measures.append(to_arrays(team_means(env.test() | step.info)))

    def picture(self, network: int) -> Picture:
        agreed, delivered = (
            {(sender, receiver) for _, sender, receiver in links[links[:, 0] == network].tolist()}
            for links in (self.agreed, self.delivered)
        )
        return Picture(
            round=len(self.measures) - 1,
            position_m=self.shown.position_m[network].numpy(force=True),
            reach_m=float(self.reach_m[network]),
            active=self.shown.active[network].numpy(force=True),
            num_curious=int(self.shown.num_curious[network]),
            delivered=np.array(sorted(delivered), int).reshape(-1, 2),
            dropped=np.array(sorted(agreed - delivered), int).reshape(-1, 2),
            curves={
                name: np.array(
                    [each[name][network] if name in each else np.nan for each in self.measures]
                )
                for name in self.measures[-1]
            },
        )


@dataclass(frozen=True)
class _Scene:
    position_m: Tensor
    reach_m: Tensor
    active: Tensor
    num_curious: Tensor


def _scene(simulation: Simulation, state: State) -> _Scene:
    position_m = state.motion.position_m
    num_curious = torch.full_like(state.random.round, simulation.scenario.network.curious_rows)
    return _Scene(
        position_m, position_m.abs().amax((1, 2)), state.participation.active, num_curious
    )


def _links(networks: Tensor, chosen: Tensor, sender: Tensor, receiver: Tensor) -> Tensor:
    """``[network, sender, receiver]`` for each of the ``chosen`` slots."""
    ends = (each.expand_as(chosen)[chosen] for each in (sender, receiver))
    return torch.stack([networks[chosen.nonzero()[:, 0]], *ends], 1)
