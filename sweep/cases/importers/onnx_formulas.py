"""Activations that an exporter wrote as several ops, such as a SiLU as a Sigmoid and a Mul.

Exporters order those ops differently, so a formula is recognised by its values.
"""

from collections.abc import Callable
from math import erf
from typing import Any

import numpy as np

from sweep.cases.importers.onnx_graph import DEQUANTIZE, QUANTIZE, Graph, attributes_of
from sweep.model.steps import POST_STEPS, relu, sigmoid

_PROBES = np.array([-50, -3.5, -2, -0.7, 0.3, 1.5, 2.8, 50])
_MOST_OPS = 16
# Constants in float16 err by less than this, and gelu's approximation by tanh errs by more at -3.5.
_RELATIVE_TOLERANCE = 0.02
_OPS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Div": np.divide,
    "Erf": np.vectorize(erf),
    "Relu": relu,
    "Sigmoid": sigmoid,
    "Clip": lambda x, least=None, most=None, **named: np.clip(
        x, named.get("min", least), named.get("max", most)
    ),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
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
    operands = []
    for name in node.input:
        constant = graph.value(name) or []
        if name not in values and len(constant) != 1:
            return None
        operands.append(values[name] if name in values else float(constant[0]))
    return _OPS[node.op_type](*operands, **attributes_of(node)) if node.op_type in _OPS else None


def _step_with(result: Any) -> str | None:
    for name, step in POST_STEPS.items():
        if not step.roles and np.allclose(result, step.reference(_PROBES), _RELATIVE_TOLERANCE, 1e-9):
            return name
    return None
