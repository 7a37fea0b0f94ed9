"""Runs a graph with rounding noise injected."""

from collections.abc import Collection

import numpy as np
from onnx import NodeProto

from equiv.oracle.exact import exact_tensors
from equiv.oracle.gaps import Leaves
from equiv.oracle.instrument import DRAWS, DRAWS_COUNT, GAIN, instrumented
from equiv.oracle.rules import HALF_PRECISION
from equiv.oracle.side import Side
from equiv.runtime.session import RuntimeFailure
from equiv.tolerance import Feeds

_FOREIGN_GAIN = 2.0  # other providers' kernels are a little less exact than the CPU's


class Noise:
    def __init__(self, side: Side, shared: Collection[str]) -> None:
        """The tensors in `shared` have the same bits in both graphs, so they get no noise."""
        self._side = side
        exact = exact_tensors(side.flat.proto, side.types)

        def is_quiet(node: NodeProto) -> bool:
            # The runtime computes runs of half-precision nodes in float32, so their rounding depends on neighbours.
            halves = any(side.types.get(name) in HALF_PRECISION for name in node.output)
            outputs = [name for name in node.output if name]
            return exact.issuperset(outputs) or (not halves and all(name in shared for name in outputs))

        model, self.operators = instrumented(side.flat, side.types, is_quiet)
        self._noisy = Side(model, side.runtime.on_cpu, "noisy copy", side.outputs)
        self._gain = 1.0 if side.runtime.provider.repeatable else _FOREIGN_GAIN
        self._rng = np.random.default_rng(0)
        self.problem: str | None = None
        if self.operators:
            self._load()

    def _load(self) -> None:
        # Noise is a property of the graph, so the CPU measures it, unless only the provider has the kernels.
        for runtime in (self._side.runtime.on_cpu, self._side.runtime):
            self._noisy.runtime = runtime
            try:
                self._noisy.session  # noqa: B018 (loads it)
            except RuntimeFailure as failure:
                self.problem = self.problem or str(failure)
            else:
                self.problem = None
                return

    def baseline(self, feeds: Feeds, outputs: Leaves) -> Leaves | None:
        """What noisy runs are measured from."""
        return outputs if self._side.plain or not self.operators else self.run(feeds, only=())

    def run(self, feeds: Feeds, only: Collection[str] | None = None) -> Leaves | None:
        gains = {
            GAIN + name: np.array(self._gain if only is None or name in only else 0, np.float32)
            for name in self.operators
        }
        draws = self._rng.random(DRAWS_COUNT, np.float32) * 2 - 1
        try:
            return None if self.problem else self._noisy.run(feeds | gains | {DRAWS: draws})
        except RuntimeFailure:  # noise can push an index out of range
            return None
