"""ONNX Runtime's own optimizer."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import onnx

from equiv.graph.load import fetch_external_data
from equiv.graph.model import WEIGHT_BYTES, Model, externalized
from equiv.optimizers.family import DEFAULT, CannotApply, Family, Stage
from equiv.runtime.providers import Runtime

LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    DEFAULT: "ORT_ENABLE_ALL",
}
# The log names only the transformer that holds these rules. The runtime ignores a name that it does not know.
_RULES = (
    "CastChainElimination CastElimination ClipQuantRewrite ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion "
    "EliminateDropout EliminateIdentity EliminateSlice ExpandElimination FuseReluClip GemmSumFusion "
    "GemmTransposeFusion LabelEncoderFusion MatMul_BatchNormalization_Fusion NoopElimination NotWhereFusion "
    "Pad_Fusion PreShapeNodeElimination ReluQuantRewrite UnsqueezeElimination"
)


class OnnxRuntime(Family):
    name = "ort"
    module = "onnxruntime"
    round_trip = "off"

    def passes(self) -> dict[str, str]:
        return {name: f"ONNX Runtime's optimizer at {level}." for name, level in LEVELS.items() if name != "off"}

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        for stage in stages:
            model = _optimize(model, stage, runtime)
        return model

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        with _captured_log() as log:
            try:
                _optimize(model, stage, runtime, log_level=0)
            except Exception as error:  # the log so far still names the one that threw
                log.write(str(error).encode())
            log.seek(0)
            text = log.read().decode(errors="replace")
        seen = re.findall(r"Applying graph transformer (\S+) on|GraphTransformer (\S+) modified", text)
        transformers = [name for name in dict.fromkeys(map("".join, seen)) if "RuleBased" not in name]
        return [*sorted(_RULES.split()), *transformers]


def _optimize(model: Model, stage: Stage, runtime: Runtime, log_level: int = 4) -> Model:
    import onnxruntime as ort

    from equiv.runtime.session import RuntimeFailure, complaint, open_session, session_options

    if runtime.provider.name == "reference":
        raise CannotApply("ONNX Runtime's optimizer writes operators that only ONNX Runtime runs")
    options = session_options(model, runtime)
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[stage.name])
    options.log_severity_level = log_level
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory(dir=model.folder) as scratch:
        file = Path(scratch, "optimized.onnx")
        options.optimized_model_filepath = str(file)
        if model.weight_bytes:
            prefix = "session.optimized_model_external_initializers"
            options.add_session_config_entry(f"{prefix}_file_name", "weights")
            options.add_session_config_entry(f"{prefix}_min_size_in_bytes", str(WEIGHT_BYTES))
        try:
            open_session(model, runtime, options, disabled_optimizers=set(stage.off))
        except Exception as error:
            if "compiled nodes" in str(error):
                raise CannotApply("this provider compiles its nodes, so the optimized graph cannot be saved") from None
            raise RuntimeFailure(complaint(error)) from None
        proto = onnx.load(file, load_external_data=False)
        fetch_external_data(model.reclaim(proto, model.addressed()[1]), file, model.folder, copy=True)
    return externalized(proto, model.folder)


@contextmanager
def _captured_log() -> Iterator[IO[bytes]]:
    """The runtime logs to the process's own standard error."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(saved, 2)
            os.close(saved)
