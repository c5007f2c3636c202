"""What an agent does: the space of its actions, and what each of them means."""

from cflenv.action.checks import as_actions, as_scores, num_options
from cflenv.action.kinds import Action, Decision, action_space

__all__ = ["Action", "Decision", "action_space", "as_actions", "as_scores", "num_options"]
