"""Reading a user's weights, and saying why they do not fit a network."""

import pickle
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor, nn

from recem.errors import InputError, counted, first_line

Reshaped = tuple[str, Sequence[int], Sequence[int]]
"""A tensor's name, its shape in the file, and its shape in the network."""


class Misfit(ValueError):
    """Weights that are not those of the network. The text ends a sentence about their file."""


def read_weights(file: Path) -> dict[str, Tensor]:
    """Return the tensors in a weights file, without running any code in it."""
    from timm.models import load_state_dict

    if not file.is_file():
        raise InputError(f"backbone.weights: {file} does not exist.")
    try:
        weights = load_state_dict(str(file), weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, SafetensorError, EOFError, TypeError, AttributeError) as error:
        raise InputError(f"{file} does not hold plain weights: {first_line(error)}") from None
    return {name: tensor for name, tensor in weights.items() if isinstance(tensor, Tensor)}


def fits_as_it_is(network: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    return all(name in weights and weights[name].shape == tensor.shape for name, tensor in network.named_parameters())


def load_checked(network: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    state = network.state_dict()
    shapes = [(name, weights[name].shape, state[name].shape) for name in state if name in weights]
    check_fit(state, reshaped=[(name, given, wanted) for name, given, wanted in shapes if given != wanted])
    unmatched = network.load_state_dict(weights, strict=False)
    check_fit(state, missing=unmatched.missing_keys, unused=unmatched.unexpected_keys)
    return network


def check_fit(
    names: Iterable[str],
    missing: Collection[str] = (),
    unused: Collection[str] = (),
    reshaped: Collection[Reshaped] = (),
) -> None:
    """Raise ``Misfit`` unless a file's tensors fit a network whose own have these ``names``.

    A file may hold more, such as a classifier, but not more of the same blocks.
    """
    if reshaped:
        name, given, wanted = min(reshaped, key=lambda tensor: tensor[0])
        raise Misfit(
            f"its {name} has the shape {tuple(given)}, where the backbone's has {tuple(wanted)} "
            f"({counted(len(reshaped), 'tensor')} in all)"
        )
    if missing:
        raise Misfit(f"it lacks {counted(len(missing), 'tensor')}, such as {min(missing)}")
    kinds = set(map(_without_numbers, names))
    if deeper := [name for name in unused if _without_numbers(name) in kinds]:
        raise Misfit(f"it is of a deeper network, with {counted(len(deeper), 'more tensor')}, such as {min(deeper)}")


def _without_numbers(name: str) -> str:
    return re.sub(r"\.\d+\.", "..", name)
