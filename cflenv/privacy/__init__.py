"""How much of a device's data its messages give away."""

from cflenv.privacy import dense, dlg, estimate, matching
from cflenv.privacy.score import Evidence, Privacy
from cflenv.privacy.setup import Setup

__all__ = ["Evidence", "Privacy", "Setup"]
