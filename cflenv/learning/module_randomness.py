"""Keeping a user's module away from torch's global randomness."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# For each, how many of the last axes share a draw.
_DROPOUTS: dict[Any, int | None] = {
    **dict.fromkeys((functional.dropout, torch.dropout, torch.dropout_), 0),
    **{functional.dropout1d: 1, functional.dropout2d: 2, functional.dropout3d: 3},
    torch.feature_dropout: None,
}
_ALPHA_DROPOUTS: dict[Any, int | None] = {
    **dict.fromkeys((functional.alpha_dropout, torch.alpha_dropout), 0),
    functional.feature_alpha_dropout: None,
}
# Where SELU saturates, which is what alpha dropout drops to.
_SATURATION = -1.7580993408473766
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
    """Within it torch's samplers draw from ``seed``, and dropout takes its masks from ``normals``.

    Without those dropout is off, and ``num_wanted`` tells how many it would have taken.
    """

    def __init__(self, seed: int, normals: Tensor | None = None) -> None:
        super().__init__()
        self.seed, self.normals, self.num_wanted = seed, normals, 0
        self.generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in _DROPOUTS or func in _ALPHA_DROPOUTS:
            return self._dropout(
                func, dict(zip(("input", "p", "train"), args, strict=False)) | kwargs
            )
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

    def _dropout(self, func: Any, given: dict[str, Any]) -> Tensor:
        values, share = given["input"], given["p"]
        if not (share and given.get("training", given.get("train"))):
            return values
        num_shared = (_DROPOUTS | _ALPHA_DROPOUTS)[func]
        num_own = 2 if num_shared is None else max(values.dim() - num_shared, 1)
        shape = values.shape[:num_own]
        first, self.num_wanted = self.num_wanted, self.num_wanted + shape.numel()
        if self.normals is None:
            return values
        draws = self.normals[first : self.num_wanted].view(*shape, *[1] * (values.dim() - num_own))
        kept = torch.special.ndtr(draws) > share
        if func in _DROPOUTS:
            dropped = values * kept / max(1 - share, 1e-30)
        else:
            scale = max((1 - share) * (1 + share * _SATURATION**2), 1e-30) ** -0.5
            dropped = scale * (torch.where(kept, values, _SATURATION) - share * _SATURATION)
        return values.copy_(dropped) if given.get("inplace") or func is torch.dropout_ else dropped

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
