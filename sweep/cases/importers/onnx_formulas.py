"""Activations that an exporter wrote as several ops, such as a SiLU as a Sigmoid and a Mul.

Exporters order those ops differently, so a formula is recognised by its values.
"""

from collections.abc import Callable
from math import erf
from typing import Any

import numpy as np

from sweep.cases.importers.onnx_graph import DEQUANTIZE, QUANTIZE, Graph, attributes_of
from sweep.model.steps import POST_STEPS, relu, sigmoid

_PROBES = np.array([-1e6, -3.5, -2, -0.7, 0.3, 1.5, 2.8, 1e6])
_MOST_OPS = 16
# Constants in the half types err by less than this, and gelu's approximation by tanh errs by more at -3.5.
_RELATIVE_TOLERANCE = 0.005
# Each gets the node's attributes, and then its inputs.
_OPS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "Mul": lambda _, a, b: a * b,
    "Div": lambda _, a, b: np.divide(a, b),
    "Erf": lambda _, x: np.vectorize(erf)(x),
    "Relu": lambda _, x: relu(x),
    "Sigmoid": lambda _, x: sigmoid(x),
    "Clip": lambda given, x, low=None, high=None: np.clip(x, given.get("min", low), given.get("max", high)),
    "HardSigmoid": lambda given, x: np.clip(given.get("alpha", 0.2) * x + given.get("beta", 0.5), 0, 1),
}


@np.errstate(all="ignore")
def formula_after(graph: Graph, start: str) -> tuple[str, list[str]] | None:
    """The step that the ops after a value amount to, with the names of their results in order."""
    values, waiting = {start: _PROBES}, list(graph.users(start))
    while len(values) <= _MOST_OPS and not graph.outputs & values.keys():
        results = ((node, _result(graph, node, values)) for node in waiting)
        node, result = next(((node, result) for node, result in results if result is not None), (None, None))
        if node is None or result is None:
            break
        values[node.output[0]] = result
        waiting = [one for one in waiting if one.output[0] not in values]
        # A fused kernel keeps no value on the way, so none may have another use.
        if not waiting and (step := _step_with(result)):
            return step, list(values)[1:]
        waiting += graph.users(node.output[0])
    return None


def _result(graph: Graph, node: Any, values: dict[str, Any]) -> Any:
    """None unless the node is one of these ops, on known values and scalar constants."""
    if node.op_type in (QUANTIZE, DEQUANTIZE):
        return values.get(node.input[0])
    if node.op_type not in _OPS:
        return None
    operands = []
    for name in node.input:
        constant = graph.value(name) or []
        if name not in values and len(constant) != 1:
            return None
        operands.append(values[name] if name in values else float(constant[0]))
    return _OPS[node.op_type](attributes_of(node), *operands)


def _step_with(result: Any) -> str | None:
    for name, step in POST_STEPS.items():
        if not step.roles and np.allclose(result, step.reference(_PROBES), _RELATIVE_TOLERANCE, 1e-9):
            return name
    return None
