"""The papers' results, and ours beside them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from cflenv.common.names import unknown

STUDIES = {
    "ablations": "What the graph network, our features, link choice and screening each add.",
    "attackers": "Whether anything but its attack exposes an attacker, and what more of them do.",
    "challenge": "The challenge tasks' ladders, and what PPO, the graph and memory each add.",
    "learned": "The rule `learned`, and other defenses, against attackers trained on each.",
    "meta": "Adaptation to unseen tasks: the meta-learned initializer against SGD's model.",
    "odeyomi": "Odeyomi's Figures 1 to 5, with a verdict on each claim.",
    "privacy": "Leakage against accuracy per defense, and the fast score against real attacks.",
    "robustness": "Every aggregation rule against every attack.",
    "yang": "Yang's Figure 4 on full MNIST, beside the claimed gain over clustered CFL.",
}


def find(name: str) -> Callable[..., Any]:
    """A study's ``reproduce(out, quick=False)``, which returns its main table."""
    if name not in STUDIES:
        raise ValueError(unknown("reproduction", name, STUDIES))
    return import_module(f"{__name__}.{name}").reproduce
