"""Policies whose states live on the links of the network."""

from cflenv.policies.edge.policy import EdgeActorCritic, EdgePolicy
from cflenv.policies.edge.recurrent import RecurrentEdgePolicy

EDGE_POLICIES: dict[str, type[EdgeActorCritic]] = {
    "edge": EdgePolicy,
    "recurrent": RecurrentEdgePolicy,
}
"""By the ``layer`` that names them in a run and a checkpoint."""

__all__ = ["EDGE_POLICIES", "EdgeActorCritic"]
