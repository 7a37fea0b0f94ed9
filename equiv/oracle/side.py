"""One of the two graphs being compared, with what is derived from it on demand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import onnx

from equiv.graph.cut import extract, inlined
from equiv.graph.hashes import tensor_hashes
from equiv.graph.model import Model
from equiv.graph.types import element_types
from equiv.isolation.steps import step
from equiv.oracle.gaps import Leaves, leaves
from equiv.runtime.providers import Runtime
from equiv.runtime.session import RuntimeFailure, Session
from equiv.tolerance import Feeds


class Side:
    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        role: str,
        outputs: Sequence[str],
        *,
        stateful: bool = False,
        function: Callable[[Feeds], dict[str, Any]] | None = None,
    ) -> None:
        """With `function`, that gives the outputs, and the model only stands in for how it rounds."""
        self.model, self.runtime, self.role, self.outputs = model, runtime, role, list(outputs)
        self.stateful, self.function = stateful, function
        self._started: Future[dict[str, Any]] | None = None

    def derived(self, model: Model, outputs: Sequence[str], role: str) -> "Side":
        return Side(model, self.runtime, role, outputs, stateful=self.stateful)

    @cached_property
    def session(self) -> Session:
        return Session(self.model, self.runtime, self.role, lean=self.role not in ("original", "optimized"))

    @contextmanager
    def running(self, feeds: Feeds) -> Iterator[None]:
        """Runs on these feeds in the background, for a `run` inside the block to collect."""
        with ThreadPoolExecutor(1) as thread:
            self._started = thread.submit(self.session.run, feeds)
            try:
                yield
            finally:
                started, self._started = self._started, None
                with step(f"run {self.role}"):
                    wait([started] if started else [])

    def run(self, feeds: Feeds) -> Leaves:
        started, self._started = self._started, None
        if started:
            with step(f"run {self.role}"):
                values = started.result()
        elif self.function:
            values = self.function(feeds)
        else:
            values = (Session(self.model, self.runtime, self.role) if self.stateful else self.session).run(feeds)
        return leaves({name: values[name] for name in self.outputs})

    @cached_property
    def flat(self) -> Model:
        return inlined(self.model)

    @cached_property
    def hashes(self) -> Mapping[str, str]:
        return tensor_hashes(self.flat.proto)

    @cached_property
    def types(self) -> dict[str, int]:
        found = element_types(self.flat)
        untyped = [name for node in self.flat.proto.graph.node for name in node.output if name and name not in found]
        if not untyped:
            return found
        try:  # ONNX cannot infer through the runtime's own operators, so ask the runtime
            names = Session(extract(self.flat, untyped), self.runtime.on_cpu, "type probe", lean=True).output_types
        except RuntimeFailure:
            return found
        tensors = {name: kind[len("tensor(") : -1] for name, kind in names.items() if kind.startswith("tensor(")}
        return element_types(
            self.flat, {name: onnx.TensorProto.DataType.Value(k.upper()) for name, k in tensors.items()}
        )

    @property
    def plain(self) -> bool:
        """Whether its outputs are those of its model on the CPU."""
        return self.runtime.provider.name == "cpu" and self.function is None
