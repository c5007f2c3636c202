"""A multi-agent environment for serverless federated learning among mobile wireless devices."""

from typing import TYPE_CHECKING

import gymnasium
import pettingzoo

from cflenv.common.lazy import lazy_attributes

if TYPE_CHECKING:
    from cflenv.aggregation import PerDeviceRule as PerDeviceRule
    from cflenv.aggregation import Rule as Rule
    from cflenv.aggregation import aggregate as aggregate
    from cflenv.aggregation import per_device as per_device
    from cflenv.attacks import Attack as Attack
    from cflenv.envs.batched import batched_env as batched_env
    from cflenv.envs.multi_agent import parallel_env as parallel_env
    from cflenv.envs.sb3 import sb3_env as sb3_env
    from cflenv.learning.classification import Labelled as Labelled
    from cflenv.learning.dataset import Dataset as Dataset
    from cflenv.learning.learners import Learner as Learner
    from cflenv.learning.models import Model as Model
    from cflenv.learning.modules import Module as Module
    from cflenv.learning.modules import TorchModel as TorchModel
    from cflenv.learning.partitions import Partition as Partition
    from cflenv.learning.task import Data as Data
    from cflenv.network.channel import Channel as Channel
    from cflenv.network.clock import Clock as Clock
    from cflenv.network.links import Links as Links
    from cflenv.network.mobility import Mobility as Mobility
    from cflenv.network.power import Power as Power
    from cflenv.network.traces import read_trace as read_trace
    from cflenv.observation import Observation as Observation
    from cflenv.privacy import Privacy as Privacy
    from cflenv.protocol import epsilon as epsilon
    from cflenv.reward import Reward as Reward
    from cflenv.scenario import Scenario as Scenario
    from cflenv.scenario import ScenarioError as ScenarioError
    from cflenv.scenario import load_scenario as load_scenario

__version__ = "0.2.0"

_HOMES = {
    "Attack": "attacks",
    "Channel": "network.channel",
    "Clock": "network.clock",
    "Data": "learning.task",
    "Dataset": "learning.dataset",
    "Labelled": "learning.classification",
    "Learner": "learning.learners",
    "Links": "network.links",
    "Mobility": "network.mobility",
    "Model": "learning.models",
    "Module": "learning.modules",
    "Observation": "observation",
    "Partition": "learning.partitions",
    "PerDeviceRule": "aggregation",
    "Power": "network.power",
    "Privacy": "privacy",
    "Reward": "reward",
    "Rule": "aggregation",
    "Scenario": "scenario",
    "ScenarioError": "scenario",
    "TorchModel": "learning.modules",
    "aggregate": "aggregation",
    "batched_env": "envs.batched",
    "epsilon": "protocol",
    "load_scenario": "scenario",
    "parallel_env": "envs.multi_agent",
    "per_device": "aggregation",
    "read_trace": "network.traces",
    "sb3_env": "envs.sb3",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)

gymnasium.register(
    "cflenv/CFL-v0",
    entry_point="cflenv.envs.single:CFLEnv",
    vector_entry_point="cflenv.envs.vector:CFLVectorEnv",
)
pettingzoo.register("parallel", "cflenv/CFL-v0", entry_point="cflenv.envs.multi_agent:parallel_env")
pettingzoo.register("aec", "cflenv/CFL-v0", entry_point="cflenv.envs.multi_agent:aec_env")
