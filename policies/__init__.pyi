from .baselines import Baseline as Baseline
from .binding import bind as bind
from .budget import cost_factors as cost_factors
from .checkpoints import load_policy as load_policy
from .checkpoints import save_policy as save_policy
from .gnn import PPO_SETTINGS as PPO_SETTINGS
from .gnn import GNNPolicy as GNNPolicy
