"""The backbones that need no download: the pixels themselves, and a small untrained CNN."""

from collections.abc import Mapping

from torch import Tensor, nn

from recem.concept.data.backbones.weights import load_checked
from recem.concept.data.images.preprocessing import Preprocessing


class _SmallCnn(nn.Sequential):
    feature_info = ({"module": "2"}, {"module": "5"}, {"module": "8"})
    """The ends of its blocks, in timm's form."""


class BuiltIn:
    NAMES = ("pixels", "cnn")
    architecture = None

    def __init__(self, name: str) -> None:
        self._name = name

    def untrained(self, size: int) -> nn.Module:
        if self._name == "pixels":
            return nn.Flatten()
        layers: list[nn.Module] = []
        for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 32, 2)):
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        return _SmallCnn(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten())

    def from_file(self, size: int, weights: Mapping[str, Tensor]) -> nn.Module:
        return load_checked(self.untrained(size), weights)

    pretrained = untrained  # there are no published weights
    restored = from_file

    def statistics(self, network: nn.Module) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return (0.5,) * 3, (0.5,) * 3

    def preprocessing(self, network: nn.Module, size: int) -> Preprocessing:
        return Preprocessing(size, *self.statistics(network), "standard")
