"""A multi-agent environment for serverless federated learning among mobile wireless devices."""

import gymnasium
import lazy_loader
import pettingzoo

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that start-up does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register(
    "cflenv/CFL-v0",
    entry_point="cflenv.envs.single:CFLEnv",
    vector_entry_point="cflenv.envs.vector:CFLVectorEnv",
)
pettingzoo.register("parallel", "cflenv/CFL-v0", entry_point="cflenv.envs.multi_agent:parallel_env")
pettingzoo.register("aec", "cflenv/CFL-v0", entry_point="cflenv.envs.multi_agent:aec_env")
