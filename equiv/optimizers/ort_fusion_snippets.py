"""Runs the fusions of `onnxruntime.transformers` as its users do."""

import inspect
from collections.abc import Iterator, Sequence

from equiv.graph.model import Model
from equiv.optimizers import ort_fusions
from equiv.optimizers.snippet import Snippet

_PACKAGE = "onnxruntime.transformers"
_SAVING = "wrapped.topological_sort()\nmodel = wrapped.model"
_MASK = "mask = AttentionMask(wrapped)\nmask.set_mask_format(AttentionMaskFormat.AttentionMask)"
_MASK_IMPORTS = (
    f"from {_PACKAGE}.fusion_attention import AttentionMask",
    f"from {_PACKAGE}.fusion_options import AttentionMaskFormat",
)

OPTIMIZE_MODEL = Snippet(
    f"wrapped = optimize_model(model, opt_level=0)\n{_SAVING}",
    (f"from {_PACKAGE}.optimizer import optimize_model",),
    f"{_PACKAGE}.optimizer.optimize_model",
)


def fusion_snippets(model: Model, names: Sequence[str]) -> Iterator[Snippet]:
    """With the arguments that `ort_fusions.fuse` gives them. If those include a flag, it is tried both ways."""
    classes = [ort_fusions.fusion_classes()[name] for name in names]
    imports = [f"from {_PACKAGE}.onnx_model import OnnxModel"]
    imports += [f"from {_PACKAGE}.{cls.__module__.rpartition('.')[2]} import {cls.__name__}" for cls in classes]
    variants = (
        [f"{cls.__name__}({_arguments(cls, model, flag)}).apply()" for cls in classes] for flag in (False, True)
    )
    for calls in dict.fromkeys(map("\n".join, variants)):
        has_mask = "attention_mask=" in calls
        lines = ["wrapped = OnnxModel(model)", *([_MASK] if has_mask else []), calls, _SAVING]
        yield Snippet(
            "\n".join(filter(None, lines)),
            (*imports, *(_MASK_IMPORTS if has_mask else ())),
            " + ".join(f"{name}.apply" for name in names) or "OnnxModel",
        )


def _arguments(fusion: type, model: Model, flag: bool) -> str:
    parameters = inspect.signature(fusion).parameters
    needed = [key for key, entry in parameters.items() if entry.default is entry.empty or key == "attention_mask"]
    values = {"model": "wrapped", "attention_mask": "mask", "hidden_size": 0, "num_heads": 0}
    if "num_heads" in needed and "hidden_size" not in needed:
        values["num_heads"] = ort_fusions.head_count(ort_fusions.tool("onnx_model").OnnxModel(model.whole()))
    return ", ".join(f"{key}={values.get(key, flag and key.startswith('is_'))}" for key in needed)
