"""Settings that each episode draws anew: a scenario's ``[vary]`` table."""

from cflenv.vary.split import Case, Episode, Split
from cflenv.vary.table import Vary

__all__ = ["Case", "Episode", "Split", "Vary"]
