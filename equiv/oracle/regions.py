"""Cuts both graphs at matching tensors, so that each changed stretch is compared on the original's values.

No noise builds up across stretches, so this sees what is drowned, or never heard, end to end.
"""

from collections.abc import Collection, Sequence

from onnx.helper import make_node

from equiv.graph.cut import FED, extract, severed
from equiv.graph.model import Model
from equiv.graph.stretches import aligned, changed_ends, stretch_ends, stretch_entries
from equiv.graph.walk import producers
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

        def same_float_type(old: str, new: str) -> bool:
            return original.types.get(old) in FLOATS and original.types[old] == optimized.types.get(new)

        twin, matches = aligned(original.flat, optimized.flat, same_float_type)
        self.models = extract(original.flat, original.outputs), extract(twin, original.outputs)
        made = (producers(model.proto.graph.node) for model in self.models)
        self.cuts = set(matches).intersection(*made)
        # The tensors at which a changed stretch ends, in the original's order.
        self.changed = self._changed()
        # Only a changed stretch can begin a difference in shape, so the others are rarely asked.
        if self._reshaped([name for name in self.changed if name in self.cuts], feeds):
            self.cuts -= self._reshaped(sorted(self.cuts), feeds)
            self.changed = self._changed()

    def _changed(self) -> list[str]:
        if self.oracle.original.runtime == self.oracle.optimized.runtime:
            return changed_ends(self.models, self.cuts)
        return stretch_ends(self.models[0], self.cuts)

    def _reshaped(self, names: Sequence[str], feeds: Feeds) -> set[str]:
        before, after = (self._shapes(model, names, feeds) if names else {} for model in self.models)
        return {name for name in names if before[_SHAPE + name].tolist() != after[_SHAPE + name].tolist()}

    def _shapes(self, model: Model, names: Sequence[str], feeds: Feeds) -> Leaves:
        model = model.copy()
        model.proto.graph.node.extend(make_node("Shape", [name], [_SHAPE + name]) for name in names)
        outputs = [_SHAPE + name for name in names]
        return Side(extract(model, outputs), self.oracle.original.runtime.on_cpu, "shape probe", outputs).run(feeds)


class Stretches:
    """Some stretches of both graphs, loaded and ready to compare."""

    def __init__(self, regions: Regions, ends: Sequence[str], cuts: Collection[str]) -> None:
        self._regions, self.ends = regions, list(ends)
        self.entries = stretch_entries(regions.models, ends, cuts)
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
