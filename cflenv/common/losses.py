"""The bound on a loss wherever it is reported, observed or paid for."""

from torch import Tensor

MAX_LOSS = 5.0


def capped(loss: Tensor, bound: float = MAX_LOSS) -> Tensor:
    """A diverged model's NaN counts as the bound."""
    return loss.nan_to_num(bound).clamp_(0, bound)
