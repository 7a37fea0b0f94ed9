"""Cuts both graphs at matching tensors, so that each changed stretch is compared on the original's values.

No noise builds up across stretches, so this sees what is drowned, or never heard, end to end.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

from onnx.helper import make_node

from equiv.graph.align import counterparts
from equiv.graph.cut import FED, extract, severed
from equiv.graph.hashes import tensor_hashes
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.graph.walk import ancestors, reads
from equiv.oracle.exact import FLOATS
from equiv.oracle.gaps import Gap, Leaves, structural_difference
from equiv.oracle.oracle import Oracle, beyond_rtol
from equiv.oracle.side import Side
from equiv.tolerance import Feeds

_SHAPE = "equiv/shape/"


class Regions:
    def __init__(self, oracle: Oracle, feeds: Feeds) -> None:
        """`feeds` shows which matches have one shape. Raises RuntimeFailure if a cut graph does not run."""
        self.oracle = oracle
        original, optimized = oracle.original, oracle.optimized
        graphs = original.flat.proto.graph, optimized.flat.proto.graph
        ports = {value.name for graph in graphs for value in (*graph.input, *graph.output)}
        matches = {
            new: old
            for new, old in counterparts(original.flat.proto, optimized.flat.proto).items()
            if original.types.get(old) in FLOATS and original.types[old] == optimized.types.get(new)
            if new == old or ports.isdisjoint((new, old))
        }
        aligned = renamed(optimized.flat, {new: old for new, old in matches.items() if new != old})
        self.models = extract(original.flat, original.outputs), extract(aligned, original.outputs)
        made = [{name for node in model.proto.graph.node for name in node.output} for model in self.models]
        candidates = [name for name in matches.values() if name in made[0] and name in made[1]]
        before, after = (self._shapes(model, candidates, feeds) for model in self.models)
        self.cuts = {name for name in candidates if before[_SHAPE + name].tolist() == after[_SHAPE + name].tolist()}

    def _shapes(self, model: Model, names: Sequence[str], feeds: Feeds) -> Leaves:
        model = model.copy()
        model.proto.graph.node.extend(make_node("Shape", [name], [_SHAPE + name]) for name in names)
        outputs = [_SHAPE + name for name in names]
        side = Side(extract(model, outputs), self.oracle.original.runtime.on_cpu, "shape probe", outputs)
        return side.run(feeds) if names else {}

    @cached_property
    def changed(self) -> list[str]:
        """The tensors at which a changed stretch ends, in the original's order."""
        before, after = (tensor_hashes(model.proto, self.cuts) for model in self.models)
        ends = self.cuts.union(self.oracle.original.outputs)
        in_order = [name for node in self.models[0].proto.graph.node for name in node.output if name in ends]
        repeatable = self.oracle.original.runtime == self.oracle.optimized.runtime
        return [name for name in in_order if not repeatable or before[name] != after.get(name)]

    def entries(self, ends: Collection[str], cuts: Collection[str]) -> list[str]:
        """The cuts that the stretches ending at `ends` start from."""
        nodes = [
            model.proto.graph.node[at] for model in self.models for at in ancestors(model.proto.graph.node, ends, cuts)
        ]
        return list(dict.fromkeys(name for node in nodes for name in reads(node) if name in cuts))


class Stretches:
    """Some stretches of both graphs, loaded and ready to compare."""

    def __init__(self, regions: Regions, ends: Sequence[str], cuts: Collection[str]) -> None:
        self._regions, self.ends = regions, list(ends)
        self.entries = regions.entries(ends, cuts)
        whole = regions.oracle.original
        self._source = whole.derived(extract(regions.models[0], self.entries), self.entries, "original's tensors")
        self.oracle: Oracle | None = None

    def feeds(self, feeds: Feeds) -> Feeds:
        values = self._source.run(feeds) if self.entries else {}
        if self.oracle is None:
            whole = self._regions.oracle
            original, optimized = (
                side.derived(severed(model, values, self.ends), self.ends, f"part of the {side.role}")
                for side, model in zip((whole.original, whole.optimized), self._regions.models, strict=True)
            )
            self.oracle = Oracle(original, optimized, whole.settings, costly=whole.costly)
        return feeds | {FED + name: value for name, value in values.items()}

    def compare(self, feeds: Feeds) -> list[Gap]:
        """The gap at each end. What stays open is beyond the noise of both graphs, and beyond rtol."""
        feeds = self.feeds(feeds)
        oracle = self.oracle
        assert oracle
        a, b = oracle.original.run(feeds), oracle.optimized.run(feeds)
        alike = {
            name: value
            for name, value in a.items()
            if name in b and not structural_difference({name: value}, {name: b[name]})
        }
        gaps = oracle.gaps(alike, b)
        oracle.explain(oracle.noise, feeds, a, gaps)
        if any(gap.open.size for gap in gaps):
            oracle.allow_run_to_run(feeds, a, b, gaps)
            oracle.explain(oracle.optimized_noise, feeds, b, gaps)
        for gap in gaps:
            gap.open = beyond_rtol(gap) if gap.resolution is not None else gap.open[:0]
        return gaps
