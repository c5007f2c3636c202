"""Compiled CPU stand-ins for a few torch forms, which stay with their parts and define them.

``CFLENV_KERNELS=0`` in the environment, or ``with disabled():``, runs the torch forms instead.
"""

from cflenv.kernels import draws, gaussian, geometry, gram, graph, messages, ordering, products
from cflenv.kernels.switch import KERNELS, disabled

__all__ = [
    "KERNELS",
    "disabled",
    "draws",
    "gaussian",
    "geometry",
    "gram",
    "graph",
    "messages",
    "ordering",
    "products",
]
