"""Convolutions as matrix products, for many models that each see few samples."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


class PatchProducts(TorchFunctionMode):
    """Within it, a plain 2-D convolution multiplies its input's patches.

    Under ``vmap`` torch makes a group of each model, and its second derivative loops over them.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d:
            given = dict(zip(_ARGUMENTS, args, strict=False)) | (kwargs or {})
            is_plain = given.get("groups", 1) == 1 and not isinstance(given.get("padding"), str)
            if is_plain and given["input"].dim() == 4:
                return _convolved(**given)
        return func(*args, **kwargs or {})


def _convolved(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    pairs = [
        tuple(each) if isinstance(each, list | tuple) else (each,)
        for each in (dilation, padding, stride)
    ]
    shape = tuple(input.shape[1:]), tuple(weight.shape[2:])
    places = _patch_places(*shape, *[(each * 2)[:2] for each in pairs])
    sides, index = places.shape[:2], torch.as_tensor(places.ravel(), device=input.device)
    patches = (
        pad(input.flatten(1), (1, 0)).index_select(1, index).unflatten(1, (math.prod(sides), -1))
    )
    outputs = patches @ weight.flatten(1).T
    return (outputs if bias is None else outputs + bias).mT.unflatten(-1, sides).contiguous()


@lru_cache(maxsize=64)
def _patch_places(
    image: tuple[int, ...],
    kernel: tuple[int, ...],
    dilation: tuple[int, ...],
    padding: tuple[int, ...],
    stride: tuple[int, ...],
) -> np.ndarray:
    """``[height, width, *patch]``: where each value is, counted from 1, with 0 for padding."""
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    numbers = np.arange(1, 1 + math.prod(image)).reshape(image)
    padded = np.pad(numbers, [(0, 0), *((each, each) for each in padding)])
    windows = sliding_window_view(padded, (image[0], *spans))[0]
    return windows[:: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]].copy()
