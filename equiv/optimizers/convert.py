"""ONNX Runtime's converters to fewer bits, each with the defaults that its users get."""

import io
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from equiv.graph.model import Model, externalized
from equiv.optimizers.family import CannotApply, Family, Stage
from equiv.optimizers.half_precision import to_float16
from equiv.optimizers.kept_nodes import mark_kept, sort_nodes, unmark
from equiv.optimizers.quantizers import to_dynamic_int8, to_int4, to_static_int8
from equiv.runtime.providers import Runtime
from equiv.scratch import folder_for_a_tool

FP16, INT8, INT8_STATIC, INT4 = "fp16", "int8", "int8-static", "int4"


class Convert(Family):
    """`Stage.off` names tensors of the main graph, whose nodes stay in float32."""

    name = "convert"
    module = "onnxruntime"
    in_all = False
    bloats = True

    def passes(self) -> dict[str, str]:
        described = {
            FP16: "To float16, with float32 inputs and outputs.",
            INT8: "Dynamic int8 quantization.",
            INT8_STATIC: "Static int8 quantization (QDQ), calibrated on --inputs.",
            INT4: "MatMul weights to 4 bits (MatMulNBits).",
        }
        return {name: f"{text} Lossy, so not in `all`." for name, text in described.items()}

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        for stage in stages:
            model = _converted(model, stage, runtime)
        return model


def needs_calibration(stage: Stage) -> bool:
    return (stage.family, stage.name) == (Convert.name, INT8_STATIC) and not stage.calibration


def _converted(original: Model, stage: Stage, runtime: Runtime) -> Model:
    if stage.name == INT4 and runtime.provider.name == "reference":
        raise CannotApply("only ONNX Runtime runs MatMulNBits")
    if stage.name == INT8_STATIC and runtime.custom_ops:
        raise CannotApply("the calibrator cannot load custom operators")
    model = original.copy()
    kept = mark_kept(model.proto, stage.off)
    with folder_for_a_tool(model.folder) as scratch, _contained(scratch):
        converters: dict[str, Callable[[], Model]] = {
            FP16: lambda: to_float16(model, kept),
            INT8: lambda: to_dynamic_int8(model, kept, Path(scratch)),
            INT8_STATIC: lambda: to_static_int8(model, kept, Path(scratch), stage.calibration),
            INT4: lambda: to_int4(model, kept),
        }
        proto = converters[stage.name]().proto
    unmark(proto.graph, kept)
    sort_nodes(proto.graph)
    return externalized(proto, model.folder)


@contextmanager
def _contained(scratch: str) -> Iterator[None]:
    """The converters print, log, set up the root logger, extend the import path and make temporary files."""
    import onnxruntime

    root, placeholder = logging.getLogger(), logging.NullHandler()
    disabled, path, folder = root.manager.disable, list(sys.path), tempfile.tempdir
    root.addHandler(placeholder)  # `basicConfig` leaves alone a logger that has a handler
    logging.disable()
    tempfile.tempdir = scratch
    # They add this only when first imported. Left there, its `optimizer` and `models` could hide a user's.
    sys.path.append(str(Path(onnxruntime.__file__).with_name("transformers")))
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        sys.path[:], tempfile.tempdir = path, folder
        logging.disable(disabled)
        root.removeHandler(placeholder)
