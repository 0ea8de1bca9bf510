"""Inlining an ONNX model's functions.

ONNX's own inliner passes over a function that imports another opset than the model, and it drops the
defaults of a function's attributes. So each call first gets a copy of its function that needs neither.
"""

from collections.abc import Mapping
from typing import Any

from sweep.cases.importers.onnx_graph import is_a_convolution, nodes_within


def inlined(model: Any) -> tuple[Any, list[Any]]:
    """It also gives the convolutions that stay in functions, once for each call."""
    import onnx.inliner

    if not model.functions:
        return model, []
    copies = _Copies(model)
    copies.make_for(model.graph, {}, is_inlined=True)
    model.ClearField("functions")
    model.functions.extend(copies.functions)
    return onnx.inliner.inline_local_functions(model), copies.unreached


class _Copies:
    def __init__(self, model: Any) -> None:
        self._originals = {(one.domain, one.name, one.overload): one for one in model.functions}
        self._versions = {one.domain: one.version for one in model.opset_import}
        self.functions: list[Any] = []
        self.unreached: list[Any] = []

    def make_for(self, caller: Any, arguments: Mapping[str, Any], is_inlined: bool) -> None:
        for node in nodes_within(*caller.node):
            _fill_in(node, arguments)
            if original := self._originals.get((node.domain, node.op_type, node.overload)):
                self.functions.append(function := type(original)())
                function.CopyFrom(original)
                function.name = node.op_type = f"Function{len(self.functions)}"
                given = {one.name: one for one in (*function.attribute_proto, *node.attribute)}
                self.make_for(function, given, self._take_the_models_opsets(function) and is_inlined)
            elif not is_inlined and is_a_convolution(node):
                self.unreached.append(node)

    def _take_the_models_opsets(self, function: Any) -> bool:
        """Returns False if that would change what one of its ops means."""
        from onnx import defs

        others = [
            one for one in function.opset_import if self._versions.get(one.domain, one.version) != one.version
        ]
        for node in nodes_within(*function.node):
            if any(one.domain == node.domain for one in others) and defs.has(node.op_type, node.domain):
                if not defs.has(node.op_type, self._versions[node.domain], node.domain):
                    return False
                schema = defs.get_schema(node.op_type, self._versions[node.domain], node.domain)
                if len(node.input) > schema.max_input or any(
                    a.name not in schema.attributes for a in node.attribute
                ):
                    return False
        for one in others:
            one.version = self._versions[one.domain]
        return True


def _fill_in(node: Any, arguments: Mapping[str, Any]) -> None:
    """Replaces its references to the attributes of the function around it."""
    for attribute in [one for one in node.attribute if one.ref_attr_name]:
        if attribute.ref_attr_name in arguments:
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        else:
            node.attribute.remove(attribute)
