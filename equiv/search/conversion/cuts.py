"""Finds the tensors of a converted graph that stand for tensors of the original."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from onnx import ValueInfoProto

from equiv.diff.align import counterparts
from equiv.graph.cut import declared
from equiv.graph.index import Graph
from equiv.lossy.codes import Encoding, dtype_of, narrows, widens
from equiv.ops.call import op
from equiv.ops.interval import REALS
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Array, Feeds

_SKETCH = 512  # elements of a tensor, by which it is recognised
_NODES_AT_A_TIME = 48  # all their results are in memory at once
# Relative distances. Tensors further apart than the first are unrelated, and a name loses only to a far better match.
_UNRELATED, _FAR_BETTER = 0.5, 4
_FOLDED_INTO_A_GRID = ("Relu", "Clip")


class Cuts(NamedTuple):
    """By the original's names."""

    stand_ins: dict[str, str]
    guessed: set[str]  # from values or places, which may be chance


class _Sketch(NamedTuple):
    shape: tuple[int, ...]
    values: Array

    def distance(self, other: "_Sketch") -> float:
        size = np.linalg.norm(self.values)
        gap = np.linalg.norm(self.values - other.values)
        return float(np.nan_to_num(gap / size if gap else 0, nan=np.inf))


def find_cuts(original: Side, optimized: Side, as_given: Graph, feeds: Feeds) -> Cuts:
    """`as_given` is the optimized graph before emulation. The graphs' values on `feeds` back the guesses up."""
    old, new = original.graph, optimized.graph
    named, stand_ins, guessed = dict(_by_name(old, new, as_given)), dict[str, str](), set[str]()
    guesses = {name: guess for name, guess in counterparts(old, as_given).items() if guess not in named.values()}
    pairs = {name: guess for name, guess in (guesses | named).items() if _may_stand_for(old, guess, new, name)}
    for name in [name for name in pairs if dtype_of(old, pairs[name]) in REALS]:
        if (narrow := _narrowest(new, name)) not in pairs or (narrow not in named and name in named):
            pairs[narrow] = pairs.pop(name)
            named |= {narrow: named[name]} if name in named else {}
    names = [
        name for name in as_given.position if name in new.dynamic and (name in pairs or _narrowest(new, name) == name)
    ]
    olds, news = _sketches(original, old.dynamic, feeds), _sketches(optimized, names, feeds)
    # Behind a fault all values are far off, so one name is as good as the others. A tool may have numbered them anew.
    sized = [name for name in pairs if name in named and name in news and pairs[name] in olds]
    fitting = [name for name in sized if news[name].shape == olds[pairs[name]].shape]
    near = (name for name in fitting if olds[pairs[name]].distance(news[name]) <= _UNRELATED)
    alike = (name for name in fitting if op(old.makers[pairs[name]]) in op(as_given.makers[name]))
    if 2 * len({*near, *alike}) >= len(sized) and (trusted := set(fitting)):
        news = {name: sketch for name, sketch in news.items() if name not in trusted}
    for name, guess in _checked(pairs, olds, news, old, new).items():
        if stand_ins.setdefault(guess, name) == name and named.get(name) != guess:
            guessed.add(guess)
    for guess, name in list(stand_ins.items()):
        after = old.readers.get(guess, [])
        is_codes = dtype_of(new, name) not in (*REALS, dtype_of(old, guess))
        is_clipped = len(after) == 1 and op(after[0]) in _FOLDED_INTO_A_GRID and after[0].output[0] in old.position
        if is_codes and is_clipped and guess not in old.outputs and after[0].output[0] not in stand_ins:
            stand_ins[after[0].output[0]] = stand_ins.pop(guess)
    return Cuts(stand_ins, guessed - set(old.outputs))


def _by_name(old: Graph, new: Graph, as_given: Graph) -> Iterator[tuple[str, str]]:
    """Quantizers name codes after the tensor that they replace, with a suffix."""
    for name in as_given.position:
        if name in old.position:
            yield name, name
        elif (encoding := Encoding.of(new, name)) and encoding.grid and not narrows(new, new.makers[name]):
            stems = (name[:end] for end in range(len(name) - 1, 0, -1) if not name[end].isalnum())
            yield from [(name, stem) for stem in stems if stem in old.position][:1]


def _may_stand_for(old: Graph, guess: str, new: Graph, name: str) -> bool:
    dtype = dtype_of(old, guess)
    fits = Encoding.of(new, name) is not None if dtype in REALS else dtype == dtype_of(new, name) != 0
    return fits and guess in old.dynamic and name in new.dynamic


def _checked(
    pairs: dict[str, str], olds: dict[str, _Sketch], news: dict[str, _Sketch], old: Graph, new: Graph
) -> dict[str, str]:
    """Without the pairs that the values refute, and with those of tensors that are each other's nearest."""
    by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for guess, sketch in olds.items():
        if guess in old.live and dtype_of(old, guess) in REALS:
            by_shape[sketch.shape].append(guess)
    nearest: dict[str, tuple[float, str]] = {}
    kept = {
        name: guess for name, guess in pairs.items() if name not in news or guess not in olds or guess in old.outputs
    }
    for name, sketch in ((name, sketch) for name, sketch in news.items() if name not in kept):
        own = olds[pairs[name]] if name in pairs else None
        distance = own.distance(sketch) if own and own.shape == sketch.shape else None
        if distance is None or distance > _UNRELATED:
            others = by_shape[sketch.shape] if name in new.live and Encoding.of(new, name) else []
            best = min(((olds[guess].distance(sketch), guess) for guess in others), default=(np.inf, ""))
            limit = _UNRELATED if distance is None else min(distance, 1) / _FAR_BETTER
            if best[0] < limit:
                nearest[best[1]] = min(nearest.get(best[1], (np.inf, "")), (best[0], name))
                continue
        if distance is not None:
            kept[name] = pairs[name]
    taken = set(kept.values())
    return kept | {name: guess for guess, (_, name) in nearest.items() if guess not in taken}


def _narrowest(graph: Graph, name: str) -> str:
    """The form in which the tensor passes from one layer to the next."""
    start = name
    while (maker := graph.makers.get(name)) and widens(graph, maker) and maker.input[0] in graph.position:
        if maker.input[0] not in graph.live or not Encoding.of(graph, maker.input[0]):
            break
        name = maker.input[0]
    if name != start or name in graph.outputs or len(readers := graph.readers.get(name, [])) != 1:
        return name
    (reader,) = readers
    is_rounded = narrows(graph, reader) and reader.input[0] == name and Encoding.of(graph, reader.output[0])
    return reader.output[0] if is_rounded and reader.output[0] in graph.position else name


def _sketches(side: Side, names: Collection[str], feeds: Feeds) -> dict[str, _Sketch]:
    graph, found, wanted = side.graph, {}, set(names)
    last_read = {name: at for at, reads in enumerate(graph.reads) for name in reads}
    values = dict(feeds)
    for start in range(0, len(graph.nodes), _NODES_AT_A_TIME):
        end = start + _NODES_AT_A_TIME
        made = [name for node in graph.nodes[start:end] for name in node.output if name in graph.dynamic]
        if not (made := [n for n in made if dtype_of(graph, n) and (n in wanted or last_read.get(n, 0) >= end)]):
            continue
        known: list[ValueInfoProto] = [declared(n, v, with_shape=False) for n, v in values.items() if n not in feeds]
        with contextlib.suppress(RuntimeFailure):
            results = side.derived(graph.extract(made, known), f"probe of the {side.role}").values(values)
            for name in wanted.intersection(results):
                encoding, value = Encoding.of(graph, name), results[name]
                real = (encoding.decoded(graph, value) if encoding else np.zeros(value.shape)).reshape(-1)
                picked = real[:: (real.size // _SKETCH) | 1][:_SKETCH]
                found[name] = _Sketch(value.shape, picked.astype(np.float64))
            values = feeds | {n: v for n, v in (values | results).items() if last_read.get(n, 0) >= end}
    return {name: found[name] for name in graph.position if name in found}
