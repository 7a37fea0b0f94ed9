"""The fusions of `onnxruntime.transformers`."""

import gc
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

from onnx import ModelProto

from equiv.errors import brief
from equiv.graph.model import Model, externalized
from equiv.graph.walk import all_nodes
from equiv.optimizers import ort_fusions
from equiv.optimizers.family import DEFAULT, NO_RULE, CannotApply, Family, RulesUnknown, Stage
from equiv.optimizers.ort_fusion_snippets import OPTIMIZE_MODEL, fusion_snippets
from equiv.optimizers.snippet import Snippet
from equiv.runtime.providers import CPU, Provider, Runtime

_WORTH_COLLECTING_BYTES = 10e6  # a collection takes longer than a fusion on a small graph
_LOSSY = "FusionGeluApproximation"
_NORM, _GELU = ("FusionLayerNormalization",), ("FusionGelu", "FusionFastGelu")
_SKIP_NORM = (*_NORM, "FusionSkipLayerNormalization")
_ENABLERS: Mapping[str, Sequence[str]] = {
    "FusionAttention": (*_NORM, "FusionReshape", "FusionSkipLayerNormalization"),
    "FusionAttentionClip": _SKIP_NORM,
    "FusionBartAttention": _SKIP_NORM,
    "FusionBiasGelu": _GELU,
    "FusionBiasSkipLayerNormalization": _SKIP_NORM,
    "FusionBiasSplitGelu": _GELU,
    "FusionConformerAttention": _SKIP_NORM,
    "FusionEmbedLayerNoMask": (*_SKIP_NORM, "FusionReshape", "FusionAttention"),
    "FusionEmbedLayerNormalization": (*_SKIP_NORM, "FusionReshape", "FusionAttention"),
    "FusionGeluApproximation": _GELU,
    "FusionGemmFastGelu": _GELU,
    "FusionGptAttention": _NORM,
    "FusionGptAttentionMegatron": _NORM,
    "FusionGptAttentionNoPast": _NORM,
    "FusionSkipGroupNorm": ("FusionGroupNorm",),
    "FusionSkipLayerNormalization": _NORM,
    "FusionSkipSimplifiedLayerNormalization": ("FusionSimplifiedLayerNormalization",),
}


class OrtTransformers(Family):
    name = "ort-transformers"
    module = "onnxruntime"
    in_all = False
    has_entry_point = True
    follows_provider = True
    satisfies_checker = False

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "optimize_model(model, opt_level=0) of onnxruntime.transformers. Not in `all`."}

    def rules(self) -> dict[str, str]:
        return {name: "Lossy, so not in `each`." if name == _LOSSY else "" for name in _names()}

    def each(self) -> list[str]:
        return [name for name in _names() if name != _LOSSY]

    def enablers(self, rule: str) -> Sequence[str]:
        return _ENABLERS.get(rule, ())

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        return _names() if stage.name == DEFAULT else []

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        if not runtime.provider.is_our_onnxruntime:
            raise CannotApply("its fusions write operators that only the same ONNX Runtime is sure to run")
        try:
            return self._fused(model, stages, runtime)
        finally:
            if model.weight_bytes > _WORTH_COLLECTING_BYTES:
                gc.collect()  # the tool's objects hold their copies of the weights in cycles

    def _fused(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        for whole, names in _calls(stages):
            proto = model.whole()
            if whole:
                proto = ort_fusions.optimize(proto, names)
            elif not ort_fusions.fuse(proto, names) and names:
                continue
            _require_kernels(_fused_operators(proto) - _fused_operators(model.proto), runtime.provider)
            model = externalized(proto, model.folder)
        return model

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet:
        functions: list[Callable[..., Any]] = [ort_fusions.tool, ort_fusions.finish]
        calls = []
        for whole, names in _calls(stages):
            if whole:
                functions += [ort_fusions.optimize]
                calls.append(f"model = optimize(model, {names!a})")
            else:
                functions += [ort_fusions.fusion_classes, ort_fusions.head_count, ort_fusions.fuse]
                calls.append(f"fuse(model, {names!a})")
        sources = map(inspect.getsource, dict.fromkeys(functions))
        return Snippet("\n\n".join(["", *sources, "\n".join(calls)]), ort_fusions.IMPORTS)

    def public_scripts(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Iterator[Snippet]:
        (whole, names), *later = _calls(stages)
        if whole and not names and not later:
            yield OPTIMIZE_MODEL
        elif not whole and not later:
            yield from fusion_snippets(model, names)


def _calls(stages: Sequence[Stage]) -> Iterator[tuple[bool, list[str]]]:
    """Whether it is the whole tool, with the fusions to turn off; if not, with those to run."""
    for whole, adjacent in groupby(stages, lambda stage: stage.name == DEFAULT):
        if whole:
            yield from ((True, sorted(stage.off)) for stage in adjacent)
        else:
            yield False, [stage.name for stage in adjacent if stage.name != NO_RULE]


@cache
def _names() -> list[str]:
    try:
        return sorted(ort_fusions.fusion_classes())
    except (ImportError, AttributeError) as error:
        raise RulesUnknown(brief(error)) from None


def _fused_operators(proto: ModelProto) -> set[str]:
    return {node.op_type for node in all_nodes(proto.graph.node) if node.domain == "com.microsoft"}


def _require_kernels(operators: set[str], provider: Provider) -> None:
    """Several fusions are meant for a GPU, and that the CPU cannot run them is no finding."""
    if operators and (own := _kernels(provider.full_name)) and (missing := operators - own - _kernels(CPU.full_name)):
        raise CannotApply(f"{provider.name} has no kernel for the {', '.join(sorted(missing))} that it writes")


@cache
def _kernels(provider: str) -> set[str]:
    """Empty where the runtime does not tell."""
    from onnxruntime.capi import _pybind_state

    kernels: list[Any] = getattr(_pybind_state, "get_all_opkernel_def", list)()
    return {entry.op_name for entry in kernels if (entry.provider, entry.domain) == (provider, "com.microsoft")}
