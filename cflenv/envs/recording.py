"""What there is to see of an episode."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cflenv.envs.batched import BatchedEnv, Step
from cflenv.envs.conversion import Arrays, team_means, to_arrays
from cflenv.network.graph import own_rows
from cflenv.simulation import State


@dataclass(frozen=True)
class Picture:
    """One network in its latest round. Links are rows of ``[sender, receiver]``."""

    round: int
    position_m: np.ndarray  # [devices, 2]
    reach_m: float  # the largest coordinate of any device so far
    active: np.ndarray  # [devices]
    delivered: np.ndarray
    dropped: np.ndarray  # agreed on, but nothing came through in this round
    curves: Arrays  # the honest devices' means from round 0 on; NaN where not measured


class EpisodeRecorder:
    """Follows the episodes that an environment has just begun."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env = env
        self.shown = env.world
        self.reach_m = _reach_m(env.world)
        self.agreed = self.delivered = torch.zeros(0, 3, dtype=torch.long)
        self.measures = [to_arrays(team_means(env.test()))]

    def record(self, before: State, step: Step) -> None:
        """Take in the last step, which was made from the state ``before``."""
        env = self.env
        assert env.decision is not None
        assert env.evidence is not None
        phases = env.simulation.phases(before, env.decision.scores)
        inboxes = [each.inbox for each in env.evidence.exchanges]
        self.agreed = torch.cat(
            [_links(each.sends, own_rows(each.peers.device), each.peers.device) for each in phases]
        )
        self.delivered = torch.cat(
            [_links(each.valid, each.sender, own_rows(each.sender)) for each in inboxes]
        )
        # Devices have moved on since, but the links were made from where they stood.
        self.shown = before
        self.reach_m = self.reach_m.maximum(_reach_m(before))
        self.measures.append(to_arrays(team_means(env.test() | step.info)))

    def picture(self, network: int) -> Picture:
        agreed, delivered = (
            {(sender, receiver) for _, sender, receiver in links[links[:, 0] == network].tolist()}
            for links in (self.agreed, self.delivered)
        )
        return Picture(
            round=len(self.measures) - 1,
            position_m=self.shown.motion.position_m[network].numpy(force=True),
            reach_m=float(self.reach_m[network]),
            active=self.shown.participation.active[network].numpy(force=True),
            delivered=np.array(sorted(delivered), int).reshape(-1, 2),
            dropped=np.array(sorted(agreed - delivered), int).reshape(-1, 2),
            curves={
                name: np.array(
                    [each[name][network] if name in each else np.nan for each in self.measures]
                )
                for name in self.measures[-1]
            },
        )


def _reach_m(state: State) -> Tensor:
    return state.motion.position_m.abs().amax((1, 2))


def _links(chosen: Tensor, sender: Tensor, receiver: Tensor) -> Tensor:
    """``[network, sender, receiver]`` for each of the ``chosen`` slots."""
    ends = (each.expand_as(chosen)[chosen] for each in (sender, receiver))
    return torch.stack([chosen.nonzero()[:, 0], *ends], 1)
