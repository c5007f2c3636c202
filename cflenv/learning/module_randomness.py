"""Keeping a user's module away from torch's global randomness."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_DROPOUTS = {
    *(functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d),
    *(functional.alpha_dropout, functional.feature_alpha_dropout),
    *(torch.dropout, torch.dropout_, torch.feature_dropout, torch.alpha_dropout),
}
_PLACE_OF_DROPOUT_P = 4
_SAMPLERS = {
    *(torch.rand, torch.randn, torch.randint, torch.randperm, torch.normal, torch.poisson),
    *(torch.bernoulli, torch.multinomial, Tensor.bernoulli, Tensor.multinomial),
    *(Tensor.uniform_, Tensor.normal_, Tensor.bernoulli_, Tensor.random_, Tensor.exponential_),
    *(Tensor.cauchy_, Tensor.log_normal_, Tensor.geometric_),
}
_SAMPLERS_WITHOUT_GENERATOR = {
    *(torch.rand_like, torch.randn_like, torch.randint_like, functional.gumbel_softmax),
    *(functional.rrelu, functional.fractional_max_pool2d, functional.fractional_max_pool3d),
}


class Seeded(TorchFunctionMode):
    """Within it dropout is off, and torch's samplers draw from ``seed``."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in _DROPOUTS:
            return args[0] if args else kwargs["input"]
        if func is functional.scaled_dot_product_attention:
            if len(args) > _PLACE_OF_DROPOUT_P:
                args = (*args[:_PLACE_OF_DROPOUT_P], 0.0, *args[_PLACE_OF_DROPOUT_P + 1 :])
            kwargs.pop("dropout_p", None)
        elif kwargs.get("generator") is None:
            if func in _SAMPLERS or "generator" in kwargs:
                kwargs["generator"] = self._generator(args, kwargs)
            elif func in _SAMPLERS_WITHOUT_GENERATOR:
                return _call_with(self._generator(args, kwargs), func, args, kwargs)
        return func(*args, **kwargs)

    def _generator(self, args: Any, kwargs: dict[str, Any]) -> torch.Generator:
        given = (each.device for each in (*args, *kwargs.values()) if isinstance(each, Tensor))
        torch_device = torch.empty(0, device=kwargs.get("device") or next(given, None)).device
        if torch_device not in self.generators:
            self.generators[torch_device] = torch.Generator(torch_device).manual_seed(self.seed)
        return self.generators[torch_device]


def _call_with(generator: torch.Generator, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The global generator stands in for ``generator`` during one call, and is then put back."""
    place = generator.device
    shared = (
        torch.cuda.default_generators[place.index]
        if place.type == "cuda"
        else torch.default_generator
    )
    before = shared.get_state()
    shared.set_state(generator.get_state())
    try:
        return func(*args, **kwargs)
    finally:
        generator.set_state(shared.get_state())
        shared.set_state(before)
