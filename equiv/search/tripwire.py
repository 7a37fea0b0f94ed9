"""Tells whether an input enters a subgraph, however deep it lies.

No tensor can be brought out of a nested branch or a loop that may not run, so a copy of the graph fails there instead.
"""

import numpy as np
from onnx import numpy_helper
from onnx.helper import make_node

from equiv.graph.walk import all_nodes, attribute, replace_nodes
from equiv.oracle.side import Side
from equiv.runtime.session import RuntimeFailure
from equiv.tolerance import Feeds

_NAME = "equiv/tripwire"


class Tripwire:
    def __init__(self, side: Side, position: int, key: str) -> None:
        """Watches the subgraph `key` of the node at `position` among all nodes, nested ones included."""
        model = side.flat.copy()
        graph = attribute(list(all_nodes(model.proto.graph.node))[position], key)
        one = make_node("Constant", [], [f"{_NAME}/one"], value=numpy_helper.from_array(np.ones(1, np.int64)))
        out_of_range = make_node("Gather", [one.output[0]] * 2, [_NAME], name=_NAME)
        replace_nodes(graph, [one, out_of_range, *graph.node])
        self._side = Side(model, side.runtime.on_cpu, "branch probe", side.outputs)

    def is_tripped_by(self, feeds: Feeds) -> bool:
        try:
            self._side.run(feeds)
        except RuntimeFailure as failure:
            return _NAME in str(failure.__context__)  # the message proper is cut short
        return False
