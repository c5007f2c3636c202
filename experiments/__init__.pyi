from .benchmarking.plan import SUITE as SUITE
from .benchmarking.run import benchmark as benchmark
from .benchmarking.sweep import sweep as sweep
from .evaluation.animation import animate as animate
from .evaluation.episodes import evaluate as evaluate
from .evaluation.episodes import evaluate_rounds as evaluate_rounds
from .training.ppo import train as train
