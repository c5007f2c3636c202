"""What a round starts from, and what it gives."""

from dataclasses import dataclass

from torch import Tensor

from cflenv.common.neighbor_table import NeighborTable
from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree
from cflenv.common.types import Update
from cflenv.network.channel import Gains
from cflenv.network.graph import Peers
from cflenv.network.mobility import Motion
from cflenv.network.participation import Participation
from cflenv.privacy import Evidence
from cflenv.simulation.adversary import Announcement
from cflenv.simulation.variation import Drawn


@dataclass(frozen=True)
class State:
    """All that changes. Every tensor has one row per network."""

    random: Random
    drawn: Drawn  # what [vary] drew, of the settings in which these networks differ
    device_id: Tensor  # [networks, devices], the public ids: a fresh shuffle each episode
    motion: Motion
    participation: Participation
    neighbors: Peers
    gains: Gains  # to the neighbors
    device_data: Tree  # the data of each device
    update: Update  # the last local training, whose messages are about to be sent
    announcement: Announcement
    reports: NeighborTable  # of the losses that each agent's neighbors report
    usual_loss: Tensor  # [networks, agents, k], their running means
    own_loss: Tensor  # [networks, agents], what the last reward was taken on; 0 at the start
    mail: Tree  # messages that are still under way
    neighbor_table: NeighborTable  # of the messages that each learner received
    replicas: Tensor | None  # under compression, what each learner has been told of each model
    beliefs: Tree  # the leakage score's: what receivers have learned about their senders


@dataclass(frozen=True)
class Result:
    """How a round went for each agent, ``[networks, agents]``."""

    reward: Tensor
    info: dict[str, Tensor]
    evidence: Evidence
