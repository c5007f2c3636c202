"""What an agent does: the space of its actions, and what each of them means."""

from cflenv.action.checks import as_actions, as_scores, num_options
from cflenv.action.controls import Controls, Decision
from cflenv.action.kinds import Action, Levels, action_space

__all__ = [
    "Action",
    "Controls",
    "Decision",
    "Levels",
    "action_space",
    "as_actions",
    "as_scores",
    "num_options",
]
