"""Damage that a plain run shows is never cleared."""

import random

import numpy as np
import pytest
from damage import (
    plain_run,
    plainly_differ,
    with_an_attribute_altered,
    with_an_edge_moved,
    with_an_element_altered,
    with_another_opset,
)
from onnx import helper
from support import compared, model

from equiv.graph.corpus import corpus

DAMAGE = {
    "attribute": lambda proto, rng: with_an_attribute_altered(proto),
    "element": with_an_element_altered,
    "edge": with_an_edge_moved,
    "opset": lambda proto, rng: with_another_opset(proto),
}


def plain_input(proto, seed):
    rng, stored = np.random.default_rng(seed), {tensor.name for tensor in proto.graph.initializer}
    feeds = {}
    for value in (value for value in proto.graph.input if value.name not in stored):
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or 1)
        shape = [dim.dim_value if dim.HasField("dim_value") else 3 for dim in tensor.shape.dim]
        feeds[value.name] = np.asarray(
            rng.normal(size=shape) if dtype.kind == "f" else rng.integers(2, size=shape), dtype
        )
    return feeds


def mutants(kind, seed):
    rng, entries = random.Random(seed), corpus()
    for entry in rng.sample(entries, len(entries)):
        proto = model(entry.path.read_text())
        outputs = plain_run(proto, feeds := plain_input(proto, seed))
        if outputs is not None and not plainly_differ(outputs, plain_run(proto, feeds)):
            damaged = list(DAMAGE[kind](proto, rng))
            confirmed = (m for m in rng.sample(damaged, len(damaged)) if plainly_differ(outputs, plain_run(m, feeds)))
            if mutant := next(confirmed, None):
                yield entry.name, proto, mutant


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize(("seed", "count"), [(0, 10), pytest.param(1, 1000, marks=pytest.mark.long)])
def test_confirmed_damage_is_never_cleared(kind, seed, count):
    some = zip(mutants(kind, seed), range(count), strict=False)
    verdicts = {name: compared(proto, mutant).verdict for (name, proto, mutant), _ in some}
    assert verdicts
    assert [name for name, verdict in verdicts.items() if verdict in ("equivalent", "unchanged")] == []
