"""Runs PyTorch's exporter so that what each stage leaves can be looked at."""

import io
import re
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from onnx import ModelProto
from torch.utils import _pytree as pytree

from equiv.errors import EquivError, brief
from equiv.graph.signature import Port, inputs
from equiv.source.arguments import Arguments
from equiv.source.lines import innermost, line_in
from equiv.source.torch_values import array_of, like_the_example, require_evaluation_mode, tensors_of
from equiv.tolerance import Feeds
from equiv.verdict import ExportStage

_STAGES_OF_STEPS = {"1": ExportStage.CAPTURE, "2": ExportStage.DECOMPOSITION, "3": ExportStage.TRANSLATION}


class ExportFailed(Exception):
    def __init__(self, error: BaseException, stage: ExportStage | None = None) -> None:
        said = [str(error)]
        while error.__cause__ is not None:
            error = error.__cause__
            said.append(str(error))
        step = re.search(r"step (\d)/3", said[0])
        self.stage = stage or _STAGES_OF_STEPS.get(step[1] if step else "", ExportStage.TRANSLATION)
        frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)[1:]]
        line = innermost(frames[::-1], "") if self.stage is ExportStage.CAPTURE else line_in("\n".join(said), "")
        self.line = None if line and line.file.startswith("torch/") else line
        super().__init__(f"the export raised {type(error).__name__}: {brief(error)}")


class Exported(NamedTuple):
    example: Arguments  # whose tensors are the model's inputs, in order
    sample: Feeds
    captured: Callable[[], Any]  # these two give None where there is no such stage
    decomposed: Callable[[], Any]
    translated: ModelProto
    final: ModelProto
    dims: Mapping[str, tuple[int, int]]  # the bounds that the user gave in `dynamic_shapes`


def exported(module: Any, example: Arguments, options: Mapping[str, Any]) -> Exported:
    require_evaluation_mode(module)

    def fresh() -> Arguments:
        """A run may write to its arguments, as to a cache."""
        return like_the_example(example, [tensor.clone() for tensor in tensors_of(example)])

    try:
        args, kwargs = fresh()
        with torch.no_grad():
            module(*args, **kwargs)
    except Exception as error:
        raise EquivError(f"the module does not run on the example: {type(error).__name__}: {brief(error)}") from None
    stages = _by_torch_export if options.get("dynamo", True) else _by_tracing
    with warnings.catch_warnings(action="ignore"):
        *programs, translated, final = stages(module, fresh, dict(options))
    ports, tensors = [port for port in inputs(final) if not port.has_default], tensors_of(example)
    if len(ports) != len(tensors):
        raise EquivError(
            f"the export has {len(ports)} inputs for the example's {len(tensors)} tensors: the example "
            "does not use the others. If the module does on other inputs, the export has lost that; if not, drop them"
        )
    sample = {port.name: array_of(tensor).copy() for port, tensor in zip(ports, tensors, strict=True)}
    return Exported(
        example, sample, programs[0], programs[1], translated, final, _bounds(options.get("dynamic_shapes"), ports)
    )


def _bounds(dynamic_shapes: Any, ports: Sequence[Port]) -> dict[str, tuple[int, int]]:
    """ONNX cannot declare them, but they are the user's word on which inputs there will be."""
    names = {dim for port in ports for dim in port.shape or ()}
    dims = (own for own in pytree.tree_leaves(dynamic_shapes) if getattr(own, "__name__", None) in names)
    return {own.__name__: (max(1, own.min), own.max) for own in dims if isinstance(own.max, int) and own.max < 2**31}


def _by_torch_export(module: Any, fresh: Callable[[], Arguments], options: dict[str, Any]) -> tuple[Any, ...]:
    optimizes = options.pop("optimize", True)
    args, kwargs = fresh()
    try:
        program = torch.onnx.export(
            module, args, kwargs=kwargs, **{"verbose": False, **options, "dynamo": True, "optimize": False}
        )
    except (torch.onnx.OnnxExporterError, ValueError, TypeError) as error:
        failure = ExportFailed(error)
        if not isinstance(error, torch.onnx.OnnxExporterError) or "`dynamic_shapes" in str(failure):
            raise EquivError(f"torch.onnx.export refuses its options; {failure}") from None
        raise failure from None
    translated = final = program.model_proto
    if optimizes:
        try:
            program.optimize()
        except Exception as error:
            raise ExportFailed(error, ExportStage.OPTIMIZATION) from None
        final = program.model_proto

    def captured() -> Any:
        """With the dimensions open that the export has open."""
        arguments, shapes = fresh(), torch.export.ShapesCollection()
        for tensor, port in zip(tensors_of(arguments), inputs(final), strict=False):
            shapes[tensor] = {
                axis: torch.export.Dim.AUTO for axis, dim in enumerate(port.shape or ()) if isinstance(dim, str)
            }
        try:
            with warnings.catch_warnings(action="ignore"):
                return torch.export.export(module, *arguments, dynamic_shapes=shapes, strict=False)
        except Exception:  # the exporter has other ways to capture
            return None

    return captured, lambda: program.exported_program, translated, final


def _by_tracing(module: Any, fresh: Callable[[], Arguments], options: dict[str, Any]) -> tuple[Any, ...]:
    (args, kwargs), file = fresh(), io.BytesIO()
    if kwargs:
        raise EquivError("with dynamo=False, give the example by position, in `args`")
    try:
        torch.onnx.export(module, args, file, **options)
    except Exception as error:
        raise ExportFailed(error) from None

    def captured() -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return torch.jit.trace(module, fresh()[0], check_trace=False, strict=False)
        except Exception:
            return None

    final = onnx.load_from_string(file.getvalue())
    return captured, lambda: None, final, final
