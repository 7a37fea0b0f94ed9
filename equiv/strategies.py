"""Hypothesis strategies for models and their inputs."""

import copy
import random
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypothesis import strategies as st
from onnx import ModelProto

from equiv.diagnose.bug_report import graph_text
from equiv.engine.request import NameCheck, one_source
from equiv.errors import EquivError, unknown_name
from equiv.fuzz.analysis import analyse
from equiv.fuzz.finishing import finish
from equiv.fuzz.generate import OPERATORS, generate
from equiv.fuzz.mutations import step
from equiv.fuzz.reading import read
from equiv.fuzz.windows import windows
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.load import ModelSource, load, name_of
from equiv.graph.model import Model
from equiv.inputs.expand import expand, plan
from equiv.inputs.fill import EDGE_KINDS, VALUE_KINDS
from equiv.inputs.infer import infer_domain
from equiv.inputs.landmarks import landmarks
from equiv.inputs.recipe import Recipe, recipes
from equiv.ops.dice import Dice
from equiv.options import with_options
from equiv.report.wording import keywords_in_errors
from equiv.search.whole.thinning import sieves, thinned
from equiv.settings import Settings

__all__ = ["inputs", "models"]

_USUAL_MAX_NODES = 6
_MAX_STEPS = 4  # further from the seed, a pass seldom fires
_KINDS_OF_STEP = 2**16  # few enough that Hypothesis draws them evenly, and shrinks one in a few tries


def inputs(
    model: ModelSource,
    *,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    edge_cases: bool = False,
    max_input_mb: float | None = None,
) -> st.SearchStrategy[dict[str, Any]]:
    """Feeds for `InferenceSession.run`, within the domain that `equiv inspect` shows.

    They shrink toward the least sizes and, element by element, toward zeros. With `edge_cases` they include NaN, Inf,
    -0.0, the type's extremes, empty dimensions and sizes that run only by broadcasting.
    """
    with keywords_in_errors(), tempfile.TemporaryDirectory() as folder:
        loaded = load(one_source(model), Path(folder))
        options = {"dims": dims, "ranges": ranges, "max_input_mb": max_input_mb}
        settings = NameCheck().narrowed(with_options(Settings(), options), loaded)
        domain = infer_domain(loaded, settings)
        special = landmarks(domain, [(Graph(transparent(loaded)), [])])
    if not edge_cases:
        domain = replace(domain, values={name: replace(values, firm=True) for name, values in domain.values.items()})
        domain = replace(domain, sizes={name: replace(size, also_one=False) for name, size in domain.sizes.items()})

    def feeds(recipe: Recipe, sieve: bytes) -> dict[str, Any]:
        example = plan(recipe, domain)
        if not edge_cases and any(
            not example.point[name] and size.low and not size.is_state for name, size in domain.sizes.items()
        ):
            example = plan(replace(recipe, sizes="small"), domain)
        return thinned(expand(example, domain, special), sieve, domain)

    kinds = [kind for kind in VALUE_KINDS if edge_cases or kind not in EDGE_KINDS]

    # Unlike `map` and `builds`, this has a falsifying example show the arrays, not the recipe.
    @st.composite
    def drawn_feeds(draw: st.DrawFn) -> dict[str, Any]:
        return feeds(draw(recipes(kinds)), draw(sieves()))

    return drawn_feeds()


def models(
    *,
    operators: Sequence[str] | None = None,
    max_nodes: int | None = None,
    opsets: Sequence[int] | None = None,
    like: ModelSource | None = None,
) -> st.SearchStrategy[ModelProto]:
    """Small valid models, which shrink toward one node. `operators` limits what they are made of.

    With `like` they are that model after a few of the fuzzer's mutations, and shrink toward it.
    A falsifying example shows them as ONNX text.
    """
    # Hypothesis prints a value by this method if it has one, and protobuf allows no subclass to put it on.
    ModelProto._repr_pretty_ = _print_as_text  # type: ignore[attr-defined]
    if like is None:
        return _generated(operators, _USUAL_MAX_NODES if max_nodes is None else max_nodes, opsets)
    if (operators, max_nodes, opsets) != (None, None, None):
        raise EquivError("`like` settles what the models are made of, so it takes no operators, max_nodes or opsets")
    return _neighbours(like)


def _generated(
    operators: Sequence[str] | None, max_nodes: int, opsets: Sequence[int] | None
) -> st.SearchStrategy[ModelProto]:
    for name in operators or ():
        if name not in OPERATORS:
            raise unknown_name("operator", name, OPERATORS)
    return st.randoms(use_true_random=False).map(
        lambda rng: generate(rng, operators=operators, max_nodes=max_nodes, opsets=opsets)
    )


def _neighbours(like: ModelSource) -> st.SearchStrategy[ModelProto]:
    with tempfile.TemporaryDirectory() as folder:
        seeds = windows(load(one_source(like), Path(folder)).proto, random.Random(0))
    sketches = list(map(read, seeds))
    if not any(map(analyse, sketches)):
        raise EquivError(f"{name_of(like)}: found no part of it that runs and is small enough to mutate")

    def mutated(which: int, steps: list[int]) -> ModelProto:
        sketch, model = sketches[which], copy.deepcopy(seeds[which])
        # One draw for each step, so that Hypothesis can drop a step and leave the others their meaning.
        for number in steps:
            changed = step(sketch, Dice(random.Random(number)))
            if changed and (finished := finish(changed)):
                sketch, model = changed, finished
        return model

    steps = st.lists(st.integers(0, _KINDS_OF_STEP - 1), max_size=_MAX_STEPS)
    return st.builds(mutated, st.integers(0, len(seeds) - 1), steps)


def _print_as_text(model: ModelProto, printer: Any, cycle: bool) -> None:
    printer.text("'''")
    for line in graph_text(Model(model, Path())).splitlines():
        printer.break_()
        printer.text(line)
    printer.text("'''")
