"""One round, its state, and the code that hands one part's tensors to the next."""

from cflenv.simulation.round import Simulation
from cflenv.simulation.state import State

__all__ = ["Simulation", "State"]
