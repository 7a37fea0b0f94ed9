"""The parts of the search, each alone."""

from pathlib import Path

import numpy as np
import pytest
from support import model, normal

from equiv.effort import NoisePlan, planned
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.inputs.infer import infer_domain
from equiv.inputs.limits import broadcasts
from equiv.inputs.origins import Origins
from equiv.ops.demands import Role, Special, Values
from equiv.oracle.gaps import Gap
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.runtime.providers import Runtime
from equiv.search.aiming.steer import Setpoint, steered
from equiv.search.aiming.straddle import steps_in, straddling
from equiv.search.coverage import varying
from equiv.search.pair import Pair
from equiv.search.regions.gates import GateWatch, Unit, gates_in, with_open_gates
from equiv.search.regions.lever import lever_of
from equiv.search.regions.regions import Regions
from equiv.search.regions.sweep import computes_sizes, swept
from equiv.search.task import Task
from equiv.search.thrift import Thrift
from equiv.settings import Settings

EFFORT = planned(Settings(), 1e6, ports=1, samples=0, has_state=False, is_hunt=False)
WITHIN_ONE = Values(Role.RANGE, -1, 1, -1, 1)


def side(text, **weights):
    loaded = Model(model(text, **weights), Path())
    return Side(loaded, Runtime(), "original", [value.name for value in loaded.proto.graph.output])


def domain_of(text):
    return infer_domain(side(text).model, Settings())


def pair_of(original, optimized):
    models = side(original).model, side(optimized).model
    return Pair(Task(*models, Runtime(), Settings(out=None), infer_domain(models[0], Settings())))


@pytest.mark.parametrize(
    ("values", "dtype", "origin", "oddity"),
    [
        ([1, -1e4], "float32", "everyday", None),
        ([1, 10_001], "float32", "hostile", None),
        ([1, 100], "float16", "everyday", None),
        ([1, 101], "float16", "hostile", None),
        ([2**40], "int64", "everyday", None),
        ([np.nan], "float32", "hostile", "NOT_FINITE"),
        ([3e38], "float32", "hostile", "NEAR_A_LIMIT"),
        ([], "float32", "hostile", "EMPTY"),
    ],
)
def test_the_origin_of_an_input(values, dtype, origin, oddity):
    feeds = {"x": np.array(values, dtype)}
    found = Origins().of(feeds)
    assert (found.origin, found.oddity and found.oddity.name) == (origin, oddity)
    assert Origins([({"x": feeds["x"].copy()}, type(found.origin).SAMPLE)]).of(feeds)[:2] == ("sample", None)


def test_a_special_value_is_everyday_only_in_the_input_that_handles_it():
    origins = Origins(specials={"mask": Special.PENALTY, "x": Special.NAN})
    cases = [
        ("mask", -np.inf),
        ("mask", np.finfo(np.float32).min),
        ("x", np.nan),
        ("mask", np.inf),
        ("mask", np.nan),
        ("x", -np.inf),
    ]
    found = [origins.of({name: np.float32([1, value])}).origin for name, value in cases]
    assert found == ["everyday"] * 3 + ["hostile"] * 3


@pytest.mark.parametrize(
    ("body", "of_a", "of_b"),
    [
        ("t = Mul(a, k)  n = IsNaN(t)  y = Where(n, b, t)", Special.NAN, Special.NONE),
        ("s = Mul(a, k)  t = Add(s, b)  y = Softmax(t)", Special.NONE, Special.PENALTY),
        ("s = MatMul(a, a)  u = Neg(b)  t = Add(s, u)  y = Softmax(t)", Special.NONE, Special.NONE),
        ("t = Add(a, k)  y = Softmax(t)", Special.NONE, Special.NONE),
        ("y = Add(a, b)", Special.NONE, Special.NONE),
    ],
)
def test_which_inputs_handle_special_values(body, of_a, of_b):
    values = domain_of(f"g (float[4,4] a, float[4,4] b) => (float[4,4] y) <float k = {{2}}> {{ {body} }}").values
    assert (values["a"].specials, values["b"].specials) == (of_a, of_b)


@pytest.mark.parametrize(
    ("body", "points"),
    [("y = Add(a, b)", {(3, 1), (1, 3)}), ("y = PRelu(a, b)", {(3, 1)}), ("y = Concat<axis = 1>(a, b)", set())],
)
def test_the_ways_in_which_two_dimensions_broadcast(body, points):
    text = f"g (float[N,2] a, float[M,2] b) => (float[] y) {{ {body} }}"
    domain, graph = domain_of(text), side(text).graph
    found = [
        point for name, size in domain.sizes.items() if size.broadcasts for point in broadcasts(graph, domain, name)
    ]
    assert {(point["N"], point["M"]) for point in found} >= points
    assert bool(found) == bool(points)


def test_noise_is_measured_on_each_gap_that_sets_a_record():
    thrift = Thrift(NoisePlan(record_factor=2, precedents=2))
    gaps = ([Gap("y", np.ones(4), np.ones(4) + size)] for size in (1e-9, 1e-9, 1e-8, 1e-9, 1e-7))
    assert [thrift.worth_noise(gap, False) for gap in gaps] == [True, False, True, False, True]
    assert thrift.worth_noise([Gap("y", np.ones(4), np.ones(4) + 1e-9)], breaks_the_rule=True)


def test_a_gap_that_noise_has_explained_is_a_precedent_for_none_larger():
    thrift, explained = Thrift(NoisePlan(record_factor=2, precedents=1)), Gap("y", np.ones(4), np.ones(4) + 1e-3)
    explained.allow(np.full(4, 1e-2))
    thrift.learn([explained])
    gaps = ([Gap("y", np.ones(4), np.ones(4) + size)] for size in (1e-3, 1e-2, np.nan))
    assert [thrift.worth_noise(gap, breaks_the_rule=True) for gap in gaps] == [False, True, True]


def test_a_fill_does_not_vary_with_the_shape_that_it_is_given():
    graph = side("g (int64[2] s, float x) => (float[] a, float[] b) { a = ConstantOfShape(s)  b = Expand(x, s) }").graph
    assert varying(graph) == {"s", "x", "b"}


def test_steering_takes_one_element_to_the_corner_of_a_box():
    weight = normal(24, 6)
    layer = side("g (float[2,24] x) => (float[2,6] y) { y = MatMul(x, w) }", w=weight)
    reach = 0.97 * float(abs(weight[:, 4]).sum())
    start = {"x": normal(2, 24, seed=1).clip(-1, 1)}
    feeds = steered(start, layer.values, Setpoint("y", reach, at=10), {"x": WITHIN_ONE}, EFFORT)
    assert layer.run(feeds)["y"][1, 4] == pytest.approx(reach, rel=0.02)
    assert abs(feeds["x"]).max() <= 1


def test_the_lever_is_the_element_that_meets_the_wrong_row():
    text, weight = "g (float[1,40] x) => (float[1,3] y) { y = MatMul(x, w) }", normal(40, 3)
    wrong = weight + (np.arange(40) == 17)[:, None].astype(np.float32)
    oracle = Oracle(side(text, w=weight), side(text, w=wrong), Settings())
    assert lever_of(oracle, {"x": np.zeros((1, 40), np.float32)}, {"x": normal(1, 40)}, ["x"]) == ("x", 17)


@pytest.mark.parametrize(("moved", "is_found"), [(5000.5, True), (5000, False)])
def test_straddling_lands_between_two_thresholds(moved, is_found):
    sides = [
        side(f"g (float[1,2] x) => (bool[1,2] y) <float[2] k = {{1, {k}}}> {{ y = Greater(x, k) }}")
        for k in (5000, moved)
    ]
    probes = [(each.values, steps_in(each.graph, each.graph.nodes)) for each in sides]
    found = list(straddling([{"x": normal(1, 2)}], probes, {"x": Values()}, 2000))
    assert bool(found) == is_found
    assert all(5000 < feeds["x"][0, 1] < moved for feeds in found)


def test_a_unit_that_never_passes_its_gate_is_idle_and_has_a_target():
    layer = side("g (float[N,3] x) => (float[N,3] y) { h = Add(x, b)  y = Relu(h) }", b=np.float32([0, -50, 0]))
    watch, operands = GateWatch(layer, gates_in(layer.graph)), {"x": normal(20, 3)}
    watch.observe(operands)
    assert list(watch.idle()) == [Unit("y", 1)]
    target = watch.target(Unit("y", 1), operands)
    assert (target.tensor, target.at % 3, target.value > 0) == ("h", 1, True)
    assert [node.op_type for node in Graph(with_open_gates(layer.graph)).nodes] == ["Add", "Identity"]


@pytest.mark.parametrize(("divisor", "first"), [(41, 41), (64, None)])
def test_a_sweep_finds_the_first_size_at_which_a_float_is_cut_otherwise(divisor, first):
    text = "g (float[N] x) => (int64 y) <float k = {%r}> { n = Size(x)  f = Cast<to = 1>(n)  q = %s(f, k)  y = Cast<to = 7>(q) }"
    pair = pair_of(text % (float(divisor), "Div"), text % (1 / divisor, "Mul"))
    regions = Regions(pair)
    (change,) = regions.changes
    sweep = swept(pair, regions.run(change, [{"x": normal(3)}]))
    assert computes_sizes(pair.diff, change)
    assert ([sizes["N"] for sizes in sweep.partings[:1]], sweep.cut_short) == ([first] if first else [], {})
