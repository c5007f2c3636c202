"""Policies: baselines, the graph actor-critic, and checkpoints."""

from typing import TYPE_CHECKING

from cflenv.common.lazy import lazy_attributes

if TYPE_CHECKING:
    from cflenv.policies.baselines import Baseline as Baseline
    from cflenv.policies.budget import cost_factors as cost_factors
    from cflenv.policies.checkpoints import load_policy as load_policy
    from cflenv.policies.checkpoints import save_policy as save_policy
    from cflenv.policies.gnn import PPO_SETTINGS as PPO_SETTINGS
    from cflenv.policies.gnn import GNNPolicy as GNNPolicy

_HOMES = {
    "Baseline": "baselines",
    "GNNPolicy": "gnn",
    "PPO_SETTINGS": "gnn",
    "cost_factors": "budget",
    "load_policy": "checkpoints",
    "save_policy": "checkpoints",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)
