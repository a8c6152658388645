"""Training only a backbone's last blocks, and running it from where they begin.

It works by hooks, so it needs to know nothing of a network but the names of the modules that end its blocks.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from recem.errors import InputError


class _Reached(Exception):
    """Ends a forward pass at the cut."""


@dataclass(frozen=True)
class Cut:
    """The place where a backbone's frozen part ends and its trained part begins."""

    end: str
    """The module that ends the frozen part."""
    trained: tuple[str, ...]
    """The modules that run after it."""
    size: int
    """The side of an input image."""
    shape: tuple[int, ...] | None = None
    """The shape of a sample's activations at the cut.

    It is None if the trained part reads more than these, as by a skip connection.
    """

    def freeze(self, network: nn.Module) -> None:
        network.requires_grad_(False)
        for name in self.trained:
            network.get_submodule(name).requires_grad_(True)

    def set_mode(self, network: nn.Module, training: bool) -> None:
        """Set the trained part's mode. The frozen part's batch normalisation keeps its statistics."""
        network.eval()
        for name in self.trained:
            network.get_submodule(name).train(training)

    @torch.no_grad()
    def before(self, network: nn.Module, images: Tensor) -> Tensor:
        """Run the frozen part, and return its activations."""
        outputs = []

        def stop(module: nn.Module, inputs: object, output: Tensor) -> None:
            outputs.append(output)
            raise _Reached

        with network.get_submodule(self.end).register_forward_hook(stop), suppress(_Reached):
            network(images)
        return outputs[0]

    def after(self, network: nn.Module, activations: Tensor) -> Tensor:
        """Run the trained part, and return the features.

        The frozen part runs on one blank image, and its output is replaced by ``activations``.
        """
        blank = activations.new_zeros(1, 3, self.size, self.size)
        # A copy, since the next module may write into its input.
        with network.get_submodule(self.end).register_forward_hook(lambda *_: activations.clone()):
            return network(blank)

    @property
    def row_bytes(self) -> int:
        return 4 * math.prod(self.shape or ())

    def pack(self, activations: Tensor) -> bytes:
        """Return the activations as bytes. Feature maps are kept channels last, as the network takes them."""
        in_order = activations.movedim(1, -1) if activations.dim() == 4 else activations
        return in_order.cpu().numpy().tobytes()

    def unpack(self, rows: Tensor) -> Tensor:
        """Return the activations from (B, ``row_bytes``) of what ``pack`` gave."""
        first, *others = self.shape or ()
        values = rows.view(torch.float32)
        if len(others) == 2:
            return values.unflatten(1, (*others, first)).movedim(-1, 1)
        return values.unflatten(1, (first, *others))


@torch.no_grad()
def find_cut(network: nn.Module, end: str, size: int) -> Cut:
    """Find the modules that run after ``end``. ``network`` must be on the CPU, and in evaluation mode."""
    images = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    before_cut: set[str] = set()
    after_cut: list[str] = []
    reached_cut: list[bool] = []

    def record_call(name: str) -> Callable[..., None]:
        return lambda *_: after_cut.append(name) if reached_cut else before_cut.add(name)

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(record_call(name)))
        hooks.enter_context(network.get_submodule(end).register_forward_hook(lambda *_: reached_cut.append(True)))
        features = network(images)
    cut = Cut(end, tuple(name for name in after_cut if name not in before_cut), size)
    if not any(list(network.get_submodule(name).parameters()) for name in cut.trained):
        raise InputError("backbone.blocks leaves no weights of this backbone to train. Raise it, or set it to 0.")
    with suppress(RuntimeError, AttributeError, TypeError, ValueError):  # the shapes differ, or it is not one tensor
        activations = cut.before(network, images)
        if len(activations) == 2 and torch.allclose(cut.after(network, activations), features, rtol=1e-3, atol=1e-5):
            return replace(cut, shape=tuple(activations.shape[1:]))
    return cut
