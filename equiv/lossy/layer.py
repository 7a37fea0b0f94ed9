"""One layer of a conversion: two small models, which both take and give the original's tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto
from onnx.helper import make_node

from equiv.diff.describe import listed
from equiv.graph.model import Model
from equiv.graph.walk import attribute
from equiv.lossy.codes import Encoding
from equiv.ops.call import op
from equiv.ops.interval import HALF_PRECISION, numpy_type


@dataclass(frozen=True)
class Span:
    """Where a layer lies. Tensors go by the original's names."""

    results: tuple[str, ...]
    is_output: bool = False  # it only leads from a cut, or from nothing, to the model's output


@dataclass(frozen=True, eq=False)
class LayerPair:
    span: Span
    operands: tuple[str, ...]
    before: Model
    after: Model
    encoded: dict[str, int]  # the operands that an earlier layer has already rounded, and their types
    nodes: tuple[list[NodeProto], list[NodeProto]]  # of each whole graph
    computes_in_half: bool
    misread: tuple[str, ...]  # the operands that it decodes otherwise than their makers encode them

    @property
    def names(self) -> list[str]:
        """What the two models call the results."""
        return [value.name for value in self.before.proto.graph.output]

    @property
    def pattern(self) -> str:
        old, new = ([op(node) for node in nodes if op(node) not in ("Cast", "Constant")] for nodes in self.nodes)
        casts = (attribute(node, "to") for node in self.after.proto.graph.node if op(node) == "Cast")
        halves = dict.fromkeys(numpy_type(dtype).name for dtype in casts if dtype in HALF_PRECISION)
        where = " in " if self.computes_in_half else ", at its ends "
        return f"{listed(old)} → {listed(new)}" + "".join(where + name for name in halves)


def quantization(encoding: Encoding, source: str, target: str) -> NodeProto:
    node = make_node("QuantizeLinear", [source, *filter(None, encoding.operands)], [target])
    if encoding.node and encoding.node.op_type == node.op_type:
        node.domain = encoding.node.domain
        node.attribute.extend(encoding.node.attribute)
    return node


def dequantization(quantizer: NodeProto, grid: Sequence[str], source: str, target: str) -> NodeProto:
    node = make_node("DequantizeLinear", [source, *filter(None, grid)], [target])
    if quantizer.op_type == "QuantizeLinear":
        node.domain = quantizer.domain
        node.attribute.extend(entry for entry in quantizer.attribute if entry.name in ("axis", "block_size"))
    return node
