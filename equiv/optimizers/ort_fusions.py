"""Runs the fusions of `onnxruntime.transformers`.

Reproducers quote these functions, with IMPORTS, so none may use equiv.
"""

import importlib
import inspect
from collections.abc import Collection, Sequence
from typing import Any

IMPORTS = (
    "import importlib",
    "import inspect",
    "from collections.abc import Collection, Sequence",
    "from typing import Any",
)


def tool(module: str) -> Any:
    """The package puts its folder on the path, and knows its own modules by their bare names."""
    importlib.import_module("onnxruntime.transformers.optimizer")
    return importlib.import_module(module)


def fusion_classes() -> dict[str, Any]:
    found = [tool("fusion_base").Fusion]
    for base in found:
        found += base.__subclasses__()
    return {cls.__name__: cls for cls in found if cls.fuse is not found[0].fuse}


def head_count(model: Any) -> int:
    """From a Reshape to [batch, length, heads, head size]; 0 if there is none."""
    for reshape in model.get_nodes_by_op_type("Reshape"):
        shape, concat = model.get_constant_value(reshape.input[-1]), model.get_parent(reshape, 1)
        if concat and concat.op_type == "Concat":
            shape = [model.get_constant_value(name) for name in concat.input]
        if shape is not None and len(shape) == 4 and shape[2] is not None and shape[2].size == 1:
            return max(0, int(shape[2].item()))
    return 0


def fuse(proto: Any, names: Sequence[str]) -> bool:
    """Applies these fusions in place, and tells whether one matched."""
    classes = fusion_classes()
    model, before = tool("onnx_model").OnnxModel(proto), {node.SerializeToString() for node in proto.graph.node}
    mask = tool("fusion_attention").AttentionMask(model)
    mask.set_mask_format(tool("fusion_options").AttentionMaskFormat.AttentionMask)  # as in optimize_model
    matched = False
    for name in names:
        parameters = inspect.signature(classes[name]).parameters
        needed = [key for key, entry in parameters.items() if entry.default is entry.empty or key == "attention_mask"]
        values = {"model": model, "attention_mask": mask, "hidden_size": 0, "num_heads": 0}
        # Those that take both sizes find them in the graph.
        if "num_heads" in needed and "hidden_size" not in needed:
            values["num_heads"] = head_count(model)
            if not values["num_heads"]:
                continue
        for variant in (False, True) if any(key.startswith("is_") for key in needed) else (False,):
            fusion = classes[name](**{key: values.get(key, variant and key.startswith("is_")) for key in needed})
            fusion.apply()
            matched |= bool(fusion.nodes_to_add or fusion.nodes_to_remove)
    # Some rewire in place. Dropping dead nodes is no match.
    matched |= any(node.SerializeToString() not in before for node in proto.graph.node)
    if matched or not names:
        finish(model)
    return matched


def optimize(proto: Any, off: Collection[str] = ()) -> Any:
    """`optimize_model` without the fusions in `off`. Its first step, the runtime's optimizer, would need torch."""
    base = tool("fusion_base").Fusion
    apply = base.apply
    base.apply = lambda fusion: None if type(fusion).__name__ in off else apply(fusion)
    try:
        return finish(tool("onnxruntime.transformers.optimizer").optimize_model(proto, opt_level=0))
    finally:
        base.apply = apply


def finish(model: Any) -> Any:
    """What the tool does when it saves."""
    model.topological_sort()
    declared = {entry.domain for entry in model.model.opset_import}
    if "com.microsoft" in {node.domain for node in model.nodes()} - declared:
        model.model.opset_import.add(domain="com.microsoft", version=1)
    return model.model
