"""Any ``torch.nn.Module`` as the model, and a small convolutional one."""

import copy
import math
import warnings
from abc import abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap
from torch.overrides import TorchFunctionMode

from cflenv.common.randomness import Random
from cflenv.learning.models import Architecture, Gradient, Model, WeightSpread

# Passing this many samples at a time bounds the memory of activations.
_SAMPLES_PER_PASS = 4096
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_SAMPLERS = {
    *(torch.rand, torch.randn, torch.randint, torch.randperm, torch.rand_like, torch.randn_like),
    *(torch.normal, torch.bernoulli, torch.multinomial),
    *(Tensor.uniform_, Tensor.normal_, Tensor.bernoulli_, Tensor.random_, Tensor.exponential_),
}


class TorchModel(Model):
    """A model that is written as a module. It runs in evaluation mode, so dropout is off."""

    @abstractmethod
    def make(self, input_shape: tuple[int, ...], num_outputs: int) -> nn.Module:
        """A new module from ``[samples, *input_shape]`` to ``[samples, num_outputs]``.

        Every episode calls this for its initial weights, which are drawn from the episode's seed.
        """

    def build_for(self, input_shape: tuple[int, ...], num_outputs: int) -> "Functional":
        return Functional(self, input_shape, num_outputs)


class Cnn(TorchModel):
    """3 × 3 convolutions of stride 2 with ReLU, then one dense layer."""

    channels: Annotated[tuple[Annotated[int, Field(gt=0, le=1024)], ...], Field(max_length=32)] = (
        8,
        16,
    )
    """Of each convolution."""

    def make(self, input_shape: tuple[int, ...], num_outputs: int) -> nn.Module:
        if len(input_shape) != 3:
            raise ValueError(
                f"model.kind = 'cnn' needs images, but inputs have shape {input_shape}"
            )
        widths, layers = (input_shape[0], *self.channels), list[nn.Module]()
        for fan_in, fan_out in pairwise(widths):
            convolution = nn.Conv2d(fan_in, fan_out, 3, stride=2, padding=1)
            nn.init.kaiming_uniform_(convolution.weight, nonlinearity="relu")
            layers += [convolution, nn.ReLU()]
        area = math.prod(math.ceil(side / 2 ** len(self.channels)) for side in input_shape[1:])
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(widths[-1] * area, num_outputs))


class Module(TorchModel):
    """A given module. Every episode starts from its weights, which are never changed."""

    module: nn.Module
    """From ``[samples, *input_shape]`` to ``[samples, outputs]``. A file cannot hold it."""

    def make(self, input_shape: tuple[int, ...], num_outputs: int) -> nn.Module:
        return copy.deepcopy(self.module)


class Functional(Architecture):
    """A module's trainable parameters, flat and in its own order. The rest of it is constant."""

    def __init__(self, model: TorchModel, input_shape: tuple[int, ...], num_outputs: int) -> None:
        self.model, self.input_shape, self.num_outputs = model, input_shape, num_outputs
        self.module = self._make(seed=0)
        self.shapes = {name: each.shape for name, each in _trainable(self.module).items()}
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        self.num_weights = sum(self._sizes)
        if not self.num_weights:
            raise ValueError("the model has no trainable parameters")
        self.is_vectorized = True
        try:
            self.gradient(
                torch.zeros(2, self.num_weights), torch.ones(2, math.prod(input_shape)), abs
            )
        except RuntimeError as error:
            # Recurrent and attention layers, and branches on values, have no batched form.
            warnings.warn(f"models will run one at a time, which is slow: {error}", stacklevel=1)
            self.is_vectorized = False

    def initial(self, random: Random) -> Tensor:
        seeds = [int(each.integers(2**62)) for each in random.generators("initial model")]
        rows = [
            nn.utils.parameters_to_vector(_trainable(self._make(seed)).values()) for seed in seeds
        ]
        self.module.to(random.key.device)
        return torch.stack(rows).detach().to(random.key.device)

    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        leading = torch.broadcast_shapes(weights.shape[:-1], inputs.shape[:-2])
        weights = weights.expand(*leading, -1).reshape(-1, self.num_weights)
        common = inputs.dim() == 2
        if not common:
            inputs = inputs.expand(*leading, -1, -1).flatten(0, -3)
        if self.is_vectorized:
            chunk_size = max(_SAMPLES_PER_PASS // inputs.shape[-2], 1)
            forward = vmap(self._forward, (0, None if common else 0), chunk_size=chunk_size)
            outputs = forward(weights, inputs)
        else:
            outputs = torch.stack(
                [*map(self._forward, weights, inputs.expand(len(weights), -1, -1))]
            )
        return outputs.reshape(*leading, *outputs.shape[1:])

    def gradient(
        self,
        weights: Tensor,
        inputs: Tensor,
        loss_gradient: Callable[[Tensor], Tensor],
        *,
        spread: WeightSpread | None = None,
        squares: bool = False,
    ) -> Gradient:
        """With a ``spread``, every sample sees its own draw of the weights."""
        leading = torch.broadcast_shapes(weights.shape[:-1], inputs.shape[:-2])
        weights = weights.expand(*leading, -1)
        if not (spread or squares):
            outputs, pull_back = vjp(lambda each: self.outputs(each, inputs), weights)[:2]
            return Gradient(outputs, pull_back(loss_gradient(outputs))[0], None)

        # A copy of the weights for each sample receives that sample's gradient.
        copies = weights[..., None, :].expand(*leading, inputs.shape[-2], -1)
        if spread:
            noise = spread.noise("weights", copies.shape[-2:].numel()).view_as(copies)
            copies = copies.addcmul(spread.variance.sqrt()[..., None, :], noise)
        outputs, pull_back = vjp(
            lambda each: self.outputs(each, inputs[..., None, :]).squeeze(-2), copies
        )[:2]
        (per_sample,) = pull_back(loss_gradient(outputs))
        return Gradient(outputs, per_sample.sum(-2), per_sample.square().sum(-2))

    def _forward(self, weights: Tensor, inputs: Tensor) -> Tensor:
        pieces = zip(self.shapes.items(), weights.split(self._sizes), strict=True)
        parameters = {name: piece.view(shape) for (name, shape), piece in pieces}
        return functional_call(self.module, parameters, inputs.unflatten(-1, self.input_shape))

    def _make(self, seed: int) -> nn.Module:
        with _DrawFrom(torch.Generator().manual_seed(seed)), torch.no_grad():
            module = self.model.make(self.input_shape, self.num_outputs).cpu().float().eval()
            # A first pass sizes lazy layers, and shows whether the module fits.
            outputs = _first_pass(module, self.input_shape)
        _refuse_batch_statistics(module)
        if not isinstance(outputs, Tensor) or outputs.shape != (2, self.num_outputs):
            got = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise ValueError(
                f"for 2 samples the model must give a tensor of shape (2, {self.num_outputs}), "
                f"but gave {got}"
            )
        return module


def _trainable(module: nn.Module) -> dict[str, Tensor]:
    return {name: each for name, each in module.named_parameters() if each.requires_grad}


def _first_pass(module: nn.Module, input_shape: tuple[int, ...]) -> object:
    before = {
        name: each.clone()
        for name, each in module.named_buffers()
        if not nn.parameter.is_lazy(each)
    }
    try:
        outputs = module(torch.ones(2, *input_shape))
    except RuntimeError as error:
        raise ValueError(f"the model fails on inputs of shape {input_shape}: {error}") from error
    for name, buffer in before.items():
        if not torch.equal(buffer, module.get_buffer(name)):
            raise ValueError(f"the model changes its buffer {name!r}, but it must be stateless")
    return outputs


def _refuse_batch_statistics(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, _BATCH_NORMS) or getattr(layer, "track_running_stats", False):
            raise ValueError(
                f"the model's layer {name!r} is a {type(layer).__name__}, whose statistics are not "
                "weights that devices could exchange; use GroupNorm or LayerNorm"
            )


class _DrawFrom(TorchFunctionMode):
    """Sends the draws of torch's initializers to a generator other than the global one."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if (func in _SAMPLERS or "generator" in kwargs) and kwargs.get("generator") is None:
            kwargs["generator"] = self.generator
        return func(*args, **kwargs)
