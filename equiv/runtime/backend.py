"""What equiv needs of a runtime: a loaded graph that runs, and the ways in which that fails."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from equiv.graph.model import Model
from equiv.graph.walk import all_nodes
from equiv.ops.call import op
from equiv.tolerance import Feeds


class RuntimeFailure(Exception):
    """The runtime refused a graph, or an input to it."""


class Unsupported(RuntimeFailure):
    """A runtime in another process declined to load a graph, or says that it has not implemented some of it."""


class NeedsAConstant(Unsupported):
    """It takes an input with a default only as a constant, which is how its users get it."""


class Died(RuntimeFailure):
    """A runtime in another process ended without an answer."""


class Backend(ABC):
    """One graph on one runtime. Making it loads the graph."""

    def __init__(self, model: Model) -> None:
        self.inputs = {value.name for value in model.proto.graph.input}
        self.outputs = [value.name for value in model.proto.graph.output]
        self.output_types: Mapping[str, str] = {}  # where the runtime tells them
        self.nodes = sum(op(node) != "Constant" for node in all_nodes(model.proto.graph.node))
        self.placed = self.nodes  # those that it does not leave to the CPU
        self.loads_each_shape = False

    def is_ready_for(self, feeds: Feeds) -> bool:
        return True

    def get_ready_for(self, feeds: Feeds) -> None:  # noqa: B027 (most have nothing to do)
        """Loads what these inputs need beyond the graph, such as a program for their shapes."""

    @abstractmethod
    def run(self, feeds: Feeds) -> list[Any]: ...
