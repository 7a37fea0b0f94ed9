"""Hypothesis strategies for models and their inputs."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypothesis import strategies as st
from onnx import ModelProto

from equiv.engine.request import NameCheck, one_source
from equiv.errors import unknown_name
from equiv.fuzz.generate import OPERATORS, generate
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.load import ModelSource, load
from equiv.inputs.expand import expand, plan
from equiv.inputs.fill import EDGE_KINDS, VALUE_KINDS
from equiv.inputs.infer import infer_domain
from equiv.inputs.landmarks import landmarks
from equiv.inputs.recipe import Recipe, recipes
from equiv.options import with_options
from equiv.settings import Settings

__all__ = ["inputs", "models"]


def inputs(
    model: ModelSource,
    *,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    edge_cases: bool = False,
) -> st.SearchStrategy[dict[str, Any]]:
    """Feeds for `InferenceSession.run`, within the domain that `equiv inspect` shows.

    They shrink toward the least sizes and zeros. With `edge_cases` they include NaN, Inf, -0.0, the type's extremes,
    empty dimensions and sizes that run only by broadcasting.
    """
    with tempfile.TemporaryDirectory() as folder:
        loaded = load(one_source(model), Path(folder))
        settings = NameCheck().narrowed(with_options(Settings(), {"dims": dims, "ranges": ranges}), loaded)
        domain = infer_domain(loaded, settings)
        special = landmarks(domain, [(Graph(transparent(loaded)), [])])
    if not edge_cases:
        domain = replace(domain, values={name: replace(values, firm=True) for name, values in domain.values.items()})
        domain = replace(domain, sizes={name: replace(size, also_one=False) for name, size in domain.sizes.items()})

    def feeds(recipe: Recipe) -> dict[str, Any]:
        example = plan(recipe, domain)
        if not edge_cases and any(
            not example.point[name] and size.low and not size.is_state for name, size in domain.sizes.items()
        ):
            example = plan(replace(recipe, sizes="small"), domain)
        return expand(example, domain, special)

    return recipes([kind for kind in VALUE_KINDS if edge_cases or kind not in EDGE_KINDS]).map(feeds)


def models(
    *, operators: Sequence[str] | None = None, max_nodes: int = 6, opsets: Sequence[int] | None = None
) -> st.SearchStrategy[ModelProto]:
    """Small valid models, which shrink toward one node. `operators` limits what they are made of."""
    for name in operators or ():
        if name not in OPERATORS:
            raise unknown_name("operator", name, OPERATORS)
    return st.randoms(use_true_random=False).map(
        lambda rng: generate(rng, operators=operators, max_nodes=max_nodes, opsets=opsets)
    )
