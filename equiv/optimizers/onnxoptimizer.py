"""onnxoptimizer."""

from collections.abc import Sequence

import onnx

from equiv.graph.model import Model, externalized
from equiv.optimizers.family import DEFAULT, NO_RULE, Family, Stage
from equiv.optimizers.snippet import Snippet, call_source
from equiv.runtime.providers import Runtime

_NOP = "nop"
CHANGE_THE_MEANING = frozenset(
    {"rename_input_output", "rewrite_input_dtype", "split_init", "split_predict", "lift_lexical_references"}
)


class OnnxOptimizer(Family):
    name = module = "onnxoptimizer"
    round_trip = _NOP
    has_entry_point = True

    def passes(self) -> dict[str, str]:
        import onnxoptimizer

        apart = "Not meant to preserve the model, so not in `all`."
        described = {name: apart if name in CHANGE_THE_MEANING else "" for name in onnxoptimizer.get_available_passes()}
        return {**described, DEFAULT: "Its fusion and elimination passes, in one call."}

    def preserving(self) -> list[str]:
        return [name for name in self.passes() if name not in CHANGE_THE_MEANING]

    def rules(self) -> dict[str, str]:
        return {name: text for name, text in self.passes().items() if name not in (DEFAULT, _NOP)}

    def each(self) -> list[str]:
        return [name for name in self.rules() if name not in CHANGE_THE_MEANING]

    def members(self, name: str) -> list[str]:
        import onnxoptimizer

        if name == DEFAULT:
            return list(onnxoptimizer.get_fuse_and_elimination_passes())
        return [_NOP if name == NO_RULE else name]

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet:
        names = self.in_order(stages)
        options: dict[str, object] = {} if names == self.members(DEFAULT) else {"passes": names}
        body = call_source("model = onnxoptimizer.optimize", "model", options)
        return Snippet(body, ("import onnxoptimizer",), "onnxoptimizer.optimize")

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        result = self.optimize(model.whole().SerializeToString(), stages)
        return externalized(onnx.ModelProto.FromString(result), model.folder)

    def optimize(self, serialized: bytes, stages: Sequence[Stage]) -> bytes:
        # This is the call inside `onnxoptimizer.optimize`, which would hold two more copies of the weights, and
        # which answers any ValueError with a retry through files that fails in its own way.
        from onnxoptimizer import onnx_opt_cpp2py_export as native

        return bytes(native.optimize(serialized, self.in_order(stages)))
