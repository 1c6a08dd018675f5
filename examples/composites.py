"""Three ops defined by other ops. `python -m ferroflow.composites examples/composites.py` prints them as MLIR."""

from typing import Any

from ferroflow import Composite, raw_ops

Tensor = Any


@Composite("SumAll", inputs=["terms: N * T"], attrs=["N: int"], derived_attrs=["T: type"], outputs=["sum: T"])
def sum_all(terms: list[Tensor], count: int) -> Tensor:
    total = terms[0]
    for i in range(1, count):
        total += terms[i]
    return total


@Composite(
    "FusedDense",
    inputs=["x: T", "weights: T", "bias: T"],
    attrs=['activation: {"", "relu", "tanh"} = ""'],
    derived_attrs=["T: {float, double}"],
    outputs=["y: T"],
)
def fused_dense(x: Tensor, weights: Tensor, bias: Tensor, activation: str) -> Tensor:
    y = raw_ops.BiasAdd(value=raw_ops.MatMul(a=x, b=weights), bias=bias)
    if activation == "relu":
        return raw_ops.Relu(features=y)
    if activation == "tanh":
        return raw_ops.Tanh(x=y)
    return y


@Composite(
    "PadByMirror",
    inputs=["x: T", "paddings: int32"],
    attrs=['mode: {"REFLECT", "SYMMETRIC"}'],
    derived_attrs=["T: type"],
    outputs=["y: T"],
)
def pad_by_mirror(x: Tensor, paddings: Tensor, mode: str) -> Tensor:
    edge = 1 if mode == "REFLECT" else 0
    for axis in range(len(x.shape)):
        mirrored = raw_ops.ReverseV2(tensor=x, axis=[axis])
        _, before, _ = raw_ops.SplitV(
            value=mirrored, size_splits=[-1, paddings[axis][0], edge], axis=axis, num_split=3
        )
        _, after, _ = raw_ops.SplitV(
            value=mirrored, size_splits=[edge, paddings[axis][1], -1], axis=axis, num_split=3
        )
        x = raw_ops.ConcatV2(values=[before, x, after], axis=axis)
    return x
