"""One of the two graphs being compared, with what is derived from it on demand."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.transfer import TYPE_NAMES
from equiv.isolation.steps import step
from equiv.ops.fact import UNKNOWN, Fact, fact_of
from equiv.oracle.gaps import Leaves, leaves
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.guest_process import start_afresh
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session
from equiv.source.runner import Runner
from equiv.tolerance import Feeds

T = TypeVar("T")


@dataclass(eq=False)
class Side:
    model: Model
    runtime: Runtime
    role: str
    outputs: Sequence[str]
    stateful: bool = False
    premises: Mapping[str, Fact] = field(default_factory=dict)
    # If given, this gives the outputs, and the model only stands in for how it rounds.
    function: Runner | None = None
    # If given, each run is made in a fresh session, after these.
    earlier: Sequence[Feeds] = ()
    _started: Future[dict[str, Any]] | None = None
    _loading: Future[Session] | None = None

    def derived(self, model: Model, role: str, runtime: Runtime | None = None) -> "Side":
        outputs = [value.name for value in model.proto.graph.output]
        return Side(model, runtime or self.runtime.for_probes, role, outputs, self.stateful, self.premises)

    @cached_property
    def session(self) -> Session:
        loading, self._loading = self._loading, None
        if loading is None:
            return self._load()
        with step(f"load {self.role}"):
            return loading.result()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """If a core is to spare, loads in the background, for a use of `session` inside the block to collect."""
        if not self.runtime.overlap:
            yield
            return
        with _in_the_background(self._load, f"load {self.role}") as self._loading:
            try:
                yield
            finally:
                self._loading = None

    def _load(self) -> Session:
        return Session(self.model, self.runtime, self.role, lean=self.role not in ("original", "optimized"))

    @cached_property
    def on_cpu(self) -> "Side | None":
        """Itself on the CPU and the reference, and None if only its provider has the kernels."""
        if self.runtime.provider.is_baseline:
            return self
        side = replace(self, runtime=self.runtime.on_cpu, earlier=(), _started=None)
        try:
            side.session  # noqa: B018 (loads it)
        except RuntimeFailure:
            return None
        return side

    @contextmanager
    def running(self, feeds: Feeds) -> Iterator[None]:
        """If a core is to spare, runs on these feeds in the background, for a `run` inside the block to collect."""
        if not self.runtime.overlap or self.stateful:
            yield
            return
        with _in_the_background(partial(self.session.run, feeds), f"run {self.role}") as self._started:
            try:
                yield
            finally:
                self._started = None

    @contextmanager
    def having_given(self, values: dict[str, Any]) -> Iterator[None]:
        """The first `run` inside the block gives these."""
        self._started = Future()
        self._started.set_result(values)
        try:
            yield
        finally:
            self._started = None

    def values(self, feeds: Feeds) -> dict[str, Any]:
        started, self._started = self._started, None
        if started:
            with step(f"run {self.role}"):
                return started.result()
        if self.function:
            with step(f"run {self.role}"):
                return self.function(feeds)
        return (self._fresh_session() if self.stateful or self.earlier else self.session).run(feeds)

    @property
    def history(self) -> tuple[Feeds, ...]:
        """The inputs that the next run comes after."""
        return () if self.runtime.provider.is_baseline else tuple(self.earlier or self.session.history)

    def _fresh_session(self) -> Session:
        if self.earlier:
            start_afresh(self.runtime.provider.guest)
        session = Session(self.model, self.runtime, self.role, lean=True)
        for feeds in self.earlier:
            with suppress(RuntimeFailure):
                session.run(feeds)
        return session

    def run(self, feeds: Feeds) -> Leaves:
        values = self.values(feeds)
        return leaves({name: values[name] for name in self.outputs})

    def probe(self, names: Iterable[str]) -> Callable[[Feeds], dict[str, Any]]:
        """A function from feeds to these inner tensors."""
        inner = [name for name in names if name not in self.graph.ports]
        part = self.derived(self.graph.extract(inner), f"probe of the {self.role}")
        return lambda feeds: feeds | (part.values(feeds) if inner else {})

    @cached_property
    def graph(self) -> Graph:
        graph = Graph(transparent(self.model), self.premises)
        untyped = [name for name in graph.position if graph.facts.get(name, UNKNOWN).vague == b""]
        if not untyped:
            return graph
        try:  # ONNX cannot infer through the runtime's own operators, so ask the runtime
            types = Session(graph.extract(untyped), self.runtime.on_cpu, "type probe", lean=True).backend.output_types
        except RuntimeFailure:
            return graph
        return Graph(
            graph.model, {**self.premises, **{name: fact_of(TYPE_NAMES.get(kind, 0)) for name, kind in types.items()}}
        )

    @property
    def plain(self) -> bool:
        """Whether its outputs are those of its model on the CPU."""
        return self.runtime.provider.name == "cpu" and self.function is None


@contextmanager
def _in_the_background(job: Callable[[], T], label: str) -> Iterator[Future[T]]:
    """If the block has not waited for the job, its end does, as a step that is timed and blamed."""
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(job)
        try:
            yield future
        finally:
            with step(label):
                wait([future])
