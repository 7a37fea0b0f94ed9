"""Makes pairs that the prover might wrongly prove, and tries to refute each proof by running it."""

import contextlib
import random
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import damage
import numpy as np
import onnx
from boundaries import FUSED, OTHERS, boundary_forms, fused
from concrete import Concrete, Symbolic

from equiv.decide import judge
from equiv.diff.changes import Diff
from equiv.engine.subject import prepared
from equiv.fuzz.analysis import GENERATORS
from equiv.fuzz.finishing import finish
from equiv.fuzz.generate import generate_sketch
from equiv.fuzz.mutations import step
from equiv.fuzz.reading import read
from equiv.fuzz.windows import is_small
from equiv.graph.corpus import corpus
from equiv.graph.cut import forget_shapes, transparent
from equiv.graph.index import Graph
from equiv.graph.load import parse_text
from equiv.graph.model import Model
from equiv.graph.walk import all_nodes, all_tensors
from equiv.inputs.expand import expand, plan
from equiv.inputs.infer import infer_domain
from equiv.inputs.origins import Origins
from equiv.inputs.recipe import Recipe
from equiv.isolation.worker import InProcess
from equiv.ops import RECORDS, record_of
from equiv.ops.dice import Dice
from equiv.optimizers.apply import apply_here
from equiv.optimizers.family import Stage
from equiv.oracle.gaps import identical, structural_difference
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.prover.prover import prove
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import REFERENCE, Runtime
from equiv.runtime.session import Session
from equiv.search.audit.audit import Ground
from equiv.search.pair import Refused, require_valid
from equiv.search.proving import audited_proof
from equiv.settings import Settings
from equiv.terms.needs import Idle, Runs, Within

RULED = sorted(name for name in GENERATORS if RECORDS[name].meaning or RECORDS[name].inferred)
ORDINARY = ("normal", "positive", "halves", "sparse")
HOSTILE = ("nan", "inf", "negative-zero", "extremes", "zeros")
# onnxoptimizer can kill the process, so only the long run, which starts another, uses it.
SAFE_TOOLS = (
    Stage("ort", "extended"),
    Stage("ort", "basic"),
    Stage("equiv", "default"),
    Stage("onnxscript", "default"),
)
TOOLS = (*SAFE_TOOLS, Stage("onnxoptimizer", "default"), Stage("onnxslim", "default"), Stage("onnxsim", "default"))
_AUDITED_SHARE = 0.25  # an audit takes several times as long as the runs here
_NUDGES = (1 + 2e-7, 1 - 2e-7, 1 + 2e-6, 1 + 1e-4, -1)


def proof_of(original, optimized, **settings):
    models = [Model(proto, Path()) for proto in (original, optimized)]
    return prove(Diff(*(Graph(transparent(model)) for model in models)), Settings(**settings))


def audited(original, optimized, **settings):
    """The proof as a user gets it."""
    models = [given if isinstance(given, Model) else Model(given, Path()) for given in (original, optimized)]
    task = prepared(InProcess(), "m", models[0], Settings(**settings)).task(models[1], Runtime())
    names = [value.name for value in models[0].proto.graph.output]
    sides = [Side(model, Runtime(), role, names) for model, role in zip(models, ("original", "optimized"), strict=True)]
    diff = Diff(*(Graph(transparent(model)) for model in models))
    return audited_proof(diff, Ground(sides, task.domain, task.settings, task.effort))


def points(names, rng, least=0):
    """Sizes for the dynamic dimensions: alike, unlike, and with ones and zeros."""
    yield from (dict.fromkeys(names, size) for size in (3, 1, 2, 4, least)[: 5 if names else 1])
    yield from ({name: rng.choice((least, 1, 1, 2, 3, 5)) for name in names} for _ in range(3 * len(names)))


def inputs_for(proto, rng, kinds):
    """(sizes, feeds), whether or not the model accepts them."""
    domain = infer_domain(Model(proto, Path()), Settings())
    usual = plan(Recipe(), domain).point
    least = int(any(_is_fatal_when_empty(node, domain) for node in all_nodes(proto.graph.node)))
    sizes = [usual, *({**usual, **point} for point in points(list(domain.sizes), rng, least))]
    for at in range(max(len(sizes), len(kinds))):
        recipe = Recipe(kinds[at % len(kinds)], feed_defaults=bool(at % 2), seed=rng.randrange(2**30))
        example = plan(recipe, domain)
        example.point.update(sizes[at % len(sizes)])
        with contextlib.suppress(ValueError, ZeroDivisionError):  # no values fit these sizes
            yield example.point, expand(example, domain, {})


def _is_fatal_when_empty(node, domain):
    """ONNX Runtime crashes on the first two, and may never return from a convolution with an empty weight."""
    is_fed = "Conv" in node.op_type and node.input[1] in domain.values
    return node.op_type in ("Einsum", "InstanceNormalization") or is_fed


def loosened(proto, rng):
    """With some fixed dimensions made dynamic, so that the rules meet sizes that do not fit."""
    proto = damage.copied(proto)
    forget_shapes(proto)
    defaults = {tensor.name for tensor in proto.graph.initializer}
    for value in (value for value in proto.graph.input if value.name not in defaults):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value and rng.random() < 0.4:
                dim.dim_param = f"D{dim.dim_value}{rng.choice('aab')}"
    return proto


def rule_violations(proto, rng, counts, reference=False, is_defined=False):
    """Where a run contradicts what the rules say of this graph. `counts` learns which operators were checked."""
    symbolic = Symbolic(proto)
    if is_defined and not symbolic.evaluation.values["y"].term.definition:
        yield "its rule declined"
    probe = symbolic.graph.extract(symbolic.graph.position)
    forget_shapes(probe.proto)
    try:
        sessions = [Session(probe, runtime, "probe") for runtime in (Runtime(), Runtime(REFERENCE))[: 1 + reference]]
    except RuntimeFailure:
        return
    natural = {name: int(name[1:-1]) for name in symbolic.dims if name[0] == "D" and name[1:-1].isdigit()}
    for at, (point, feeds) in enumerate(inputs_for(proto, rng, ORDINARY)):
        if not at and natural:
            domain = infer_domain(Model(proto, Path()), Settings())
            example = plan(Recipe(), domain)
            point = example.point
            point.update(natural)
            feeds = expand(example, domain, {})
        try:
            tensors = feeds | [session.run(feeds) for session in sessions][-1]  # the reference alone refuses little
        except RuntimeFailure as failure:
            concrete = Concrete(symbolic, point, {})
            is_excused = any(
                isinstance(n.need if isinstance(n, Idle) else n, Runs | Within) or not concrete.holds(n)
                for n, _ in symbolic.evaluation.needs
            )
            if not (reference or is_excused):
                yield f"at {point} every need holds, and yet: {failure}"
            continue
        if reference and 0 in point.values():  # it is lax about empty operands
            continue
        with np.errstate(all="ignore"):
            found = list(Concrete(symbolic, point, tensors).violations(bitwise=not reference))
        counts.update(f"{node.domain}.{node.op_type}".lstrip(".") for node in proto.graph.node)
        yield from (f"at {point}: {text}" for text in found if text)


def refutation(original, optimized, claim, rng):
    """An input's account of why the claim is false, or None."""
    names = [value.name for value in original.graph.output]
    sides = [
        Side(Model(proto, Path()), Runtime(), role, names)
        for proto, role in ((original, "original"), (optimized, "optimized"))
    ]
    oracle, graph = Oracle(*sides, Settings()), sides[0].graph
    for point, feeds in inputs_for(original, rng, ORDINARY + HOSTILE * (claim == "exact")):
        try:
            before = sides[0].run(feeds)
        except RuntimeFailure:
            continue
        # ONNX Runtime takes an empty operand that does not fit a Concat, and leaves part of the result unwritten.
        if (conflict := graph.trace_at(point).conflict) and conflict.node.op_type == "Concat":
            continue
        try:
            after = sides[1].run(feeds)
        except RuntimeFailure as failure:
            return f"at {point} only the optimized graph fails: {failure}"
        if not structural_difference(before, after) and all(identical(before[name], after[name]) for name in before):
            continue
        oracle.origins = Origins(may_be_empty={(name, axis) for name in feeds for axis in range(8)})
        # As in a region, where an overflow is no fault: a proof in exact arithmetic does not speak of one.
        finding = judge(replace(oracle.compare(feeds, before).observation, local=True))
        if finding.fails(strict=claim == "exact"):
            return f"at {point}: {finding.message} {finding.mismatch}"
    return None


def with_a_constant_nudged(model, rng):
    for at in range(len(list(all_tensors(model)))):
        tensor = list(all_tensors(nudged := damage.copied(model)))[at]
        array = onnx.numpy_helper.to_array(tensor).copy()
        if array.size and array.dtype.kind == "f":
            array.reshape(-1)[rng.choice([slice(None), rng.randrange(array.size)])] *= array.dtype.type(
                rng.choice(_NUDGES)
            )
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
            yield nudged


def mutants(proto, rng, count):
    """Each has one thing changed."""
    found = [
        *damage.with_an_attribute_altered(proto),
        *damage.with_an_element_altered(proto, rng),
        *damage.with_an_edge_moved(proto, rng),
        *with_a_constant_nudged(proto, rng),
        *islice(damage.with_another_opset(proto), rng.randrange(5), None, 5),
    ]
    edges = at_a_boundary(proto, rng)
    return [*rng.sample(found, min(count, len(found))), *rng.sample(edges, min(count // 2, len(edges)))]


def at_a_boundary(proto, rng):
    """With one node at an edge of what its rule covers."""
    ruled = [at for at, node in enumerate(proto.graph.node) if record_of(node).covers and node.output[0]]
    return list(boundary_forms(proto, rng.choice(ruled))) if ruled else []


class Adversary:
    def __init__(self, seed, tools=SAFE_TOOLS):
        self.rng, self._tools, self.counts = random.Random(seed), tools, Counter()
        self._dice = Dice(self.rng)
        seeds = (parse_text(model.path.read_text(encoding="utf-8")) for model in corpus())
        self._seeds = [seed for seed in seeds if is_small(seed)]

    def false_proofs(self):
        """Of one graph, with what optimizers make of it, and mutants of both. Yields (original, optimized, why)."""
        original, variants = self._graph()
        if self.rng.random() < 0.3:
            edges = at_a_boundary(original, self.rng)
            loading = (form for form in self.rng.sample(edges, len(edges)) if is_valid(form, form))
            original, variants = next(loading, original), [original]
        draws = any(
            RECORDS[n.op_type].draws or n.op_type == "Dropout"
            for n in all_nodes(original.graph.node)
            if n.op_type in RECORDS
        )
        rewritten = list(
            {proto.SerializeToString(): proto for proto in self._rewritten(original) if proto != original}.values()
        )
        damaged = chain(*(mutants(proto, self.rng, 6) for proto in (original, *rewritten)))
        for kind, others in (("rewritten", rewritten), ("mutated", chain(variants, damaged))):
            for other in others:
                if other == original or not is_valid(original, other):
                    continue
                claim = proof_of(original, other).claim
                self.counts["pairs"] += 1
                self.counts[kind, claim] += 1
                # Two runs of a draw differ, so nothing could refute such a proof.
                if claim and not draws and (why := refutation(original, other, claim, self.rng)):
                    yield original, other, f"{claim}: {why}"
                elif claim and self.rng.random() < _AUDITED_SHARE:
                    proof = audited(original, other)
                    self.counts["audited"] += 1
                    if proof.refuted_by is not None:
                        yield original, other, f"{claim}: {proof.obstacle}"

    def _graph(self):
        rng = self.rng
        if rng.random() < 0.05:
            return onnx.shape_inference.infer_shapes(fused(*rng.choice((*FUSED, *OTHERS)))), []
        if rng.random() < 0.25:
            sketch = read(proto := rng.choice(self._seeds))
            if rng.random() < 0.7 and (moved := step(sketch, self._dice)) and (written := finish(moved)):
                sketch, proto = moved, written
        else:
            menu = rng.sample(RULED, rng.choice((2, 3, 5))) if rng.random() < 0.5 else None
            try:
                sketch, proto = generate_sketch(self._dice, menu, rng.choice((3, 6, 6, 10)))
            except ValueError:  # these operators have no opset in common
                return self._graph()
        neighbours = (step(sketch, self._dice) for _ in range(4))
        variants = [written for moved in neighbours if moved and (written := finish(moved))]
        return (loosened(proto, rng), []) if rng.random() < 0.25 else (proto, variants)

    def _rewritten(self, proto):
        with tempfile.TemporaryDirectory() as folder:
            for stage in self.rng.sample(self._tools, 3):
                if model := apply_here([stage], Model(damage.copied(proto), Path(folder)), Runtime()).model:
                    yield model.whole()


def is_valid(original, optimized):
    try:
        require_valid(
            Model(original, Path()), Side(Model(optimized, Path()), Runtime(), "optimized", ()), use_checker=True
        )
    except Refused:
        return False
    return True
