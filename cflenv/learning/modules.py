"""Any ``torch.nn.Module`` as the model, and a small convolutional one."""

import copy
import math
import struct
import warnings
import zlib
from abc import abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cflenv import kernels
from cflenv.common.randomness import Random
from cflenv.learning.batch_norm import BATCH_NORMS, Tracking, set_training, statistics_of
from cflenv.learning.convolution import PatchProducts
from cflenv.learning.models import Architecture, Gradient, Model, Noise, WeightSpread
from cflenv.learning.module_checks import check, input_dtype, needs_two_samples, probe
from cflenv.learning.module_randomness import Seeded
from cflenv.learning.spectral_norm import make_spectral_norms_exact

# Passing this many samples at a time bounds the memory of activations.
_SAMPLES_PER_PASS = 4096


class TorchModel(Model):
    """A model that is written as a module."""

    statistics: Literal["averaged", "local"] = "averaged"
    """Whether batch norm's running statistics are sent and aggregated, or stay on the device."""

    @abstractmethod
    def make(self, input_shape: tuple[int, ...], num_outputs: int) -> nn.Module:
        """A new module from ``[samples, *input_shape]`` to ``[samples, num_outputs]``.

        Every episode calls this for its initial weights, which are drawn from the episode's seed.
        """

    def build_for(self, input_shape: tuple[int, ...], num_outputs: int) -> Functional:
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
        # A tensor with a history cannot be copied.
        copies = {id(each): each.detach().clone() for each in _attributes(self.module).values()}
        return copy.deepcopy(self.module, copies)


class Functional(Architecture):
    """A module's trainable parameters, flat and in its own order, then batch norm's statistics.

    The rest of it is constant. :meth:`gradient` runs it in training mode.
    """

    _noise: Noise | None = None

    def __init__(self, model: TorchModel, input_shape: tuple[int, ...], num_outputs: int) -> None:
        self.model, self.input_shape, self.num_outputs = model, input_shape, num_outputs
        self.module = self._make(seed=0)
        check(self.module, input_shape, num_outputs)
        self._needs_two_samples = needs_two_samples(self.module, input_shape, num_outputs)
        self._input_dtype, self._attributes = input_dtype(self.module), _attributes(self.module)
        self._held, statistics = _held(self.module), statistics_of(self.module)
        self._sizes = [each.numel() for each in self._held]
        self._first_statistic = len(self._held) - len(statistics)
        self._num_draws: dict[int, int] = {}
        # A tied parameter has a name in each of its layers, but a layer that is used twice has one.
        places = {id(each): place for place, each in enumerate(self._held)}
        self._places = {
            name: places[id(each)]
            for prefix, layer in self.module.named_modules()
            for name, each in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if each.requires_grad
        } | {name: places[id(each)] for name, each in statistics.items()}
        self.num_weights = sum(self._sizes)
        self.num_statistics = sum(self._sizes[self._first_statistic :])
        self.num_private = self.num_statistics * (model.statistics == "local")
        if not self._first_statistic:
            raise ValueError("the model has no trainable parameters")
        self.is_vectorized = True
        try:
            self.gradient(
                torch.zeros(2, self.num_weights), torch.ones(2, math.prod(input_shape)), abs
            )
        except RuntimeError as error:
            # Recurrent layers, noise, and branches on values have no batched form.
            warnings.warn(f"models will run one at a time, which is slow: {error}", stacklevel=1)
            self.is_vectorized = False

    def initial(self, random: Random) -> Tensor:
        seeds = [int(each.integers(2**62)) for each in random.generators("initial model")]
        rows = [
            torch.cat([each.flatten().float() for each in _held(self._make(seed))])
            for seed in seeds
        ]
        self.module.to(random.key.device)
        return torch.stack(rows).detach().to(random.key.device)

    @cached_property
    def num_multiplications(self) -> int:
        module = self._make(seed=0)
        with FlopCounterMode(display=False) as counter, Seeded(0), torch.no_grad():
            probe(module, self.input_shape, [1, 1])
        # It counts two samples, and an addition beside each multiplication.
        return counter.get_total_flops() // 4

    def with_dropout(self, noise: Noise) -> Functional:
        dropping = copy.copy(self)
        dropping._noise = noise
        return dropping

    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        return self._passed(weights, inputs, is_training=False)[0]

    def _passed(self, weights: Tensor, inputs: Tensor, is_training: bool) -> tuple[Tensor, Tensor]:
        """The outputs, and batch norm's statistics after the pass."""
        leading = torch.broadcast_shapes(weights.shape[:-1], inputs.shape[:-2])
        weights = weights.expand(*leading, -1).reshape(-1, self.num_weights)
        common, num_samples = inputs.dim() == 2, inputs.shape[-2]
        if not common:
            inputs = inputs.expand(*leading, -1, -1).flatten(0, -3)
        set_training(self.module, is_training)
        normals = weights[:, :0]
        if is_training and self._noise and (count := self._draws_for(weights[0], inputs)):
            # Kernels cannot read tensors while torch.func is differentiating.
            with kernels.disabled():
                normals = self._noise("dropout", leading[2:].numel() * count).view(len(weights), -1)
        if self.is_vectorized:
            chunk_size = max(_SAMPLES_PER_PASS // num_samples, 1)
            forward = vmap(self._forward, (0, None if common else 0, 0), chunk_size=chunk_size)
            outputs, moved = forward(weights, inputs, normals)
        else:
            each = weights, inputs.expand(len(weights), -1, -1), normals
            passes = map(self._forward_alone, *each, strict=True)
            outputs, moved = map(torch.stack, zip(*passes, strict=True))
        set_training(self.module, False)
        return outputs.reshape(*leading, *outputs.shape[1:]), moved.view(*leading, moved.shape[1])

    def _draws_for(self, weights: Tensor, inputs: Tensor) -> int:
        """How many one model's dropout takes on so many samples."""
        if (num_samples := inputs.shape[-2]) not in self._num_draws:
            counter = Seeded(0)
            self._called(weights.detach(), inputs.new_ones(inputs.shape[-2:]), counter)
            self._num_draws[num_samples] = counter.num_wanted
        return self._num_draws[num_samples]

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
            passed = partial(self._passed, inputs=inputs, is_training=True)
            outputs, pull_back, moved = vjp(passed, weights, has_aux=True)  # type: ignore[misc]
            total = pull_back(loss_gradient(outputs))[0]
            return Gradient(outputs, total, None, moved if self.num_statistics else None)

        # A copy of the weights for each sample receives that sample's gradient.
        copies = weights[..., None, :].expand(*leading, inputs.shape[-2], -1)
        if spread:
            noise = spread.noise("weights", copies.shape[-2:].numel()).view_as(copies)
            copies = copies.addcmul(spread.variance.sqrt()[..., None, :], noise)
        outputs, pull_back = vjp(
            lambda each: self._passed(each, inputs[..., None, :], True)[0].squeeze(-2), copies
        )[:2]
        (per_sample,) = pull_back(loss_gradient(outputs))
        return Gradient(outputs, per_sample.sum(-2), per_sample.square().sum(-2))

    def _forward_alone(
        self, weights: Tensor, inputs: Tensor, normals: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Noise is seeded by the pass's own values, which follow from the episode's seed."""
        sums = (each.detach().sum().nan_to_num().item() for each in (weights, inputs))
        return self._forward(weights, inputs, normals, zlib.crc32(struct.pack("2d", *sums)))

    def _forward(
        self, weights: Tensor, inputs: Tensor, normals: Tensor, seed: int = 0
    ) -> tuple[Tensor, Tensor]:
        return self._called(weights, inputs, Seeded(seed, normals if len(normals) else None))

    def _called(self, weights: Tensor, inputs: Tensor, seeded: Seeded) -> tuple[Tensor, Tensor]:
        pieces = [
            _cast(piece.view(like.shape), like.dtype)
            for piece, like in zip(weights.split(self._sizes), self._held, strict=True)
        ]
        # Attributes are listed to be put back, or they would keep tensors of this pass.
        tensors = self._attributes | {name: pieces[place] for name, place in self._places.items()}
        # This is always a copy, since a layer may work in place.
        samples = torch.cat([inputs] * (2 if self._needs_two_samples and len(inputs) == 1 else 1))
        samples = _cast(samples, self._input_dtype).unflatten(-1, self.input_shape)
        # Training without draws is an attack's replay, which is differentiated again.
        by_patches = self.module.training and (len(inputs) == 1 or self._noise is None)
        with (
            seeded,
            Tracking(pieces[self._first_statistic :]) as tracking,
            PatchProducts() if by_patches else nullcontext(),
            # Fused attention has neither a batched form nor a second derivative.
            sdpa_kernel(SDPBackend.MATH),
        ):
            outputs = functional_call(self.module, tensors, samples, tie_weights=False)
        outputs = outputs.reshape(len(samples), self.num_outputs)[: len(inputs)]
        return outputs.to(weights.dtype), torch.cat([weights[:0], *tracking.moved]).to(
            weights.dtype
        )

    def _make(self, seed: int) -> nn.Module:
        with Seeded(seed), torch.no_grad():
            module = self.model.make(self.input_shape, self.num_outputs).cpu().eval()
            make_spectral_norms_exact(module)
            probe(module, self.input_shape, [1, 1])  # This sizes lazy layers.
        for layer in module.modules():
            if isinstance(layer, BATCH_NORMS):
                layer.num_batches_tracked = None
            elif isinstance(layer, nn.MultiheadAttention):
                layer.dropout = 0.0  # It would draw inside a call that Seeded cannot enter.
        return module


def _held(module: nn.Module) -> list[Tensor]:
    """What a device holds of it."""
    trainable = [each for each in module.parameters() if each.requires_grad]
    return [*trainable, *statistics_of(module).values()]


def _attributes(module: nn.Module) -> dict[str, Tensor]:
    """Tensors that are neither parameters nor buffers, such as what ``weight_norm`` computes."""
    return {
        f"{prefix}.{name}".lstrip("."): each
        for prefix, layer in module.named_modules()
        for name, each in vars(layer).items()
        if isinstance(each, Tensor)
    }


def _cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """A float32 module computes in the caller's precision, and any other in its own."""
    return values if dtype == torch.float32 else values.to(dtype)
