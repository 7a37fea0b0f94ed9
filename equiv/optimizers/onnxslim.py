"""onnxslim: its fusion patterns, and the steps around them."""

from collections.abc import Sequence
from typing import Any

from onnx import ModelProto

from equiv.graph.model import Model, externalized
from equiv.optimizers.bundle import Bundle, private_api
from equiv.optimizers.family import DEFAULT, Stage
from equiv.optimizers.outline import Outline
from equiv.optimizers.snippet import Snippet, call_source

_STEP_OF_THE_PATTERNS = "graph_fusion"


class OnnxSlim(Bundle):
    name = module = "onnxslim"
    bloats = True
    has_entry_point = has_public_switches = True

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "onnxslim.slim(model)"}

    def rules(self) -> dict[str, str]:
        patterns = {name: f"a pattern of {_operators(matchers)}" for name, matchers in _matchers().items()}
        return patterns | {name: f"its {name.replace('_', ' ')} step" for name in _steps()}

    def defaults(self) -> list[str]:
        return [*_matchers(), *_steps()]

    def run(self, model: Model, rules: Sequence[str] | None) -> Model:
        import onnxslim

        try:
            return externalized(onnxslim.slim(model.whole(), **_options(rules)), model.folder)
        finally:
            if rules is not None:
                _settings().reset()  # they are global

    def source(self, rules: Sequence[str] | None) -> Snippet:
        options = {key: names for key, names in _options(rules).items() if names}
        return Snippet(call_source("model = onnxslim.slim", "model", options), ("import onnxslim",), "onnxslim.slim")

    def patterns(self, stage: Stage) -> list[ModelProto]:
        with private_api(self.name):
            return [_outline(matcher) for name in self.rules_of(stage) for matcher in _matchers().get(name, ())]


def _options(rules: Sequence[str] | None) -> dict[str, Any]:
    if rules is None:
        return {}
    return {
        "skip_fusion_patterns": [name for name in _matchers() if name not in rules],
        "skip_optimizations": [name for name in _steps() if name not in rules],
    }


def _matchers() -> dict[str, list[Any]]:
    with private_api("onnxslim"):
        from onnxslim.core.pattern.registry import DEFAULT_FUSION_PATTERNS

    # Older versions keep one matcher under a name.
    return {name: found if isinstance(found, list) else [found] for name, found in DEFAULT_FUSION_PATTERNS.items()}


def _settings() -> Any:
    with private_api("onnxslim"):
        from onnxslim.core import OptimizationSettings

    return OptimizationSettings


def _steps() -> list[str]:
    names = _settings().keys()
    return [name for name in names if name != _STEP_OF_THE_PATTERNS]


def _nodes(matcher: Any) -> list[Any]:
    return [node for node in matcher.pattern.nodes if node.op not in ("input", "output")]


def _operators(matchers: list[Any]) -> str:
    with private_api("onnxslim"):
        return ", ".join(dict.fromkeys(node.op for matcher in matchers for node in _nodes(matcher)))


def _outline(matcher: Any) -> ModelProto:
    outline = Outline(matcher.min_opset, matcher.max_opset)
    for node in _nodes(matcher):
        inputs = [outline.fresh_name() if name == "?" else name for name in node.input_names]
        outline.add_node(node.op, inputs, [node.name], takes_more=node.coarse_input_num)
    return outline.proto
