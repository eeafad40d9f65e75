"""The activation functions of recurrent layers, which name them in attributes."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.errors import Error, quote

Gate: TypeAlias = Callable[[ir.Array], ir.Array]
"""Applies an activation function. It may overwrite its argument."""

_DEFAULTS: dict[str, tuple[float, ...]] = {
    "Affine": (1.0, 0.0),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "LeakyRelu": (0.01,),
    "Relu": (),
    "ScaledTanh": (1.0, 1.0),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": (1.0,),
}
_BY_LOWER_CASE = {name.lower(): name for name in _DEFAULTS}


@frozen
class Activation:
    """A function by its ONNX name, with as many of alpha and beta as it takes."""

    name: str
    parameters: tuple[float, ...]

    @property
    def op(self) -> ir.Op:
        """The operator of this name. Affine and ScaledTanh have none."""
        return ir.registry["", self.name](*self.parameters)

    def gate(self, clip: float | None = None) -> Gate:
        """The function on arrays, which first limits their magnitude to `clip`."""
        if clip is not None:
            unclipped = self.gate()
            return lambda x: unclipped(x.clip(-clip, clip, out=x))
        match self.name, self.parameters:
            case "Sigmoid", _:
                return _sigmoid_in_place
            case "Tanh", _:
                return lambda x: np.tanh(x, x)
            case "Affine", (alpha, beta):
                return lambda x: alpha * x + beta
            case "ScaledTanh", (alpha, beta):
                return lambda x: alpha * np.tanh(beta * x)
        return self.op.compute


def read_activations(
    names: Iterable[str], alphas: Iterable[float], betas: Iterable[float]
) -> list[Activation]:
    """Each function takes the next alpha and beta only if it has a use for them."""
    supplies = iter(alphas), iter(betas)
    activations = []
    for given in names:
        name = _BY_LOWER_CASE.get(given.lower())
        if name is None:
            raise Error(f"the activation {quote(given)} is none of {', '.join(_DEFAULTS)}")
        wanted = zip(supplies, _DEFAULTS[name], strict=False)
        activations.append(Activation(name, tuple(next(*pair) for pair in wanted)))
    return activations


def _sigmoid_in_place(x: ir.Array) -> ir.Array:
    np.negative(x, x)
    np.exp(x, x)
    x += 1
    return np.reciprocal(x, x)
