"""Makes free operands for a region: within what the model can give, in the shapes that it gave."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, product

import numpy as np

from equiv.graph.index import Graph
from equiv.inputs.expand import Example, filled
from equiv.inputs.fill import AIMED_KINDS
from equiv.inputs.landmarks import Aim, at_inputs, keys_that_differ, thresholds
from equiv.inputs.recipe import Recipe, with_specials
from equiv.inputs.roles import infer_values
from equiv.inputs.specials import SPREADS
from equiv.ledger import Differs
from equiv.ops import record_of
from equiv.ops.demands import FITTED, Special, Values
from equiv.ops.fact import UNKNOWN
from equiv.oracle.gaps import rms
from equiv.search.pair import Pair
from equiv.tolerance import Array, Feeds, is_float, widened

# Operands as a layer usually gets them, at the scale of the real ones; then at their own; then the odd ones.
_ORDINARY = (Recipe("normal"), Recipe("normal", scale=3.0), Recipe("uniform"), Recipe("negative"))
_ODD = (
    *map(Recipe, ("zeros", "sparse", "constant", "halves", "ties", "offset", "wide", "one-hot", "near-copy")),
    Recipe("normal", scale=100.0),
    Recipe("normal", scale=1e-3),
    Recipe("positive", scale=1e3),
    Recipe("tiny"),
    *(Recipe("mixed", pick=pick) for pick in range(3)),
)
# An operator that picks among rows, or follows a path of thresholds, needs many tries to show a parameter.
_SELECTIVE = [Recipe(kind, pick=pick) for pick in range(100) for kind in ("near-rows", "constants", "around")]
_MOST_AIMED_RUNS = 120  # each kind of aiming at twenty thresholds
_LANDMARKS = 48  # of one threshold's values, which a tensor of ordinary size holds


class FreeOperands:
    def __init__(self, pair: Pair, graphs: Sequence[Graph], real: Feeds, names: Sequence[str]) -> None:
        """`graphs` are the region's two versions, and `names` the operands to free."""
        self._graphs, self._real, self._seed = graphs, real, pair.task.settings.seed
        self._landmarks: dict[str, list[object]] = defaultdict(list)
        self.values: dict[str, Values] = {}
        graph = graphs[0]
        accepted = infer_values(graph, graph.facts, lambda name: graph.facts.get(name, UNKNOWN).shape) if names else {}
        for name in names:
            given = pair.domain.values.get(name)
            values = given if given and not given.extents else accepted[name]
            interval = graph.facts[name].interval
            least, most = max(values.least, interval.lo), min(values.most, interval.hi)
            if least > most or values.role in FITTED:
                continue
            self.values[name] = replace(
                values,
                low=min(max(values.low, least), most),
                high=min(max(values.high, least), most),
                least=least,
                most=most,
                grain=1 if graph.facts[name].whole and is_float(real[name].dtype) else values.grain,
                firm=True,
                specials=values.specials & pair.specials_reaching.get(name, Special.NONE),
            )

    def examples(self, room: int) -> Iterator[tuple[Example, Differs]]:
        """There is `room` for so many of each sort. With each comes what a difference on it would be."""
        for recipe in _ORDINARY[: room // 3]:
            yield Example(recipe, {}), Differs.COMMONLY
        special = with_specials(values.specials for values in self.values.values())
        rare = [Example(recipe, {}) for recipe in special[:room]]
        rare += islice(self._at_thresholds(), min(room, _MOST_AIMED_RUNS))
        rare += [Example(recipe, {}) for recipe in _ODD[: room // 2]]
        if any(record_of(node).selective for node in self._graphs[0].all_nodes):
            spreads = cycle([None, *SPREADS[:2]] if special else [None])
            for recipe in _SELECTIVE[: room // 2]:
                rare.append(Example(replace(recipe, specials=next(spreads) if recipe.pick % 2 else None), {}))
        yield from ((example, Differs.RARELY) for example in rare)

    def filled(self, example: Example, differs: Differs, run: int) -> Feeds:
        """All the operands. The number of the `run` seeds them."""
        rng, operands = np.random.default_rng([self._seed, run]), dict(self._real)
        for name, values in self.values.items():
            real = self._real[name]
            is_like_real = differs is Differs.COMMONLY and is_float(real.dtype) and example.recipe.scale == 1
            scale = (rms(widened(real)) or 1) if is_like_real else 1
            operands[name] = filled(example, name, real.dtype, values, self._landmarks[name], rng, real.shape, scale)
        return operands

    def _at_thresholds(self) -> Iterator[Example]:
        aims = self._aims()
        for name, values in aims:
            self._landmarks[name] += values[:_LANDMARKS].tolist()
        for at, (others_kind, kind, (name, values)) in enumerate(
            product(("normal", "mixed", "positive"), AIMED_KINDS, aims)
        ):
            # On later laps the other thresholds are met too, since one may stand behind another.
            others = dict(reversed(aims) if at % 2 else aims) if others_kind != "normal" else {}
            recipe = Recipe(others_kind, pick=at // len(aims))
            yield Example(recipe, {}, aims={**others, name: values}, aim_kind=kind)  # type: ignore[dict-item]

    def _aims(self) -> list[Aim]:
        found = list(keys_that_differ(*self._graphs))
        for graph in self._graphs:
            found += at_inputs(graph, thresholds(graph, graph.nodes))
        fitting = (aim for aim in found if aim[0] in self.values and _is_text(aim[1]) == _is_text(self._real[aim[0]]))
        return list({(name, str(values[:8]), values.size): (name, values) for name, values in fitting}.values())


def _is_text(values: Array) -> bool:
    return values.dtype.kind == "O"
