"""The whole numbers at which a source may take another way: those of its guards, of its code and of its settings."""

import contextlib
import io
import logging
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from onnx import ModelProto

from equiv.runtime.backend import RuntimeFailure
from equiv.source.source import Source, is_a_program
from equiv.tolerance import Feeds

_SIZES = range(3, 2**20)
_IGNORED = (str(Path(__file__).parent.parent), "<")
_LIBRARIES = re.compile(r"-packages[/\\](torch|numpy|scipy|sklearn|pandas|joblib|sympy)[/\\]")
_DEEPEST = 2  # levels of settings within settings


def guarded_sizes(source: Source, feeds: Feeds, export: ModelProto) -> list[int]:
    """The bounds that `torch.export` finds for the dynamic dimensions."""
    said = [entry.value for entry in export.graph.metadata_props if entry.key.endswith("range_constraints")]
    if is_a_program(source.loaded):
        said.append(str(source.loaded.range_constraints))
    elif source.uses_torch and not said:
        said = _guards(source, feeds)
    return _sizes(int(number) for text in said for number in re.findall(r"(?<![\w.])\d+(?![\w.])", text))


def _guards(source: Source, feeds: Feeds) -> list[str]:
    import torch

    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            args, kwargs = source.arguments(source.values_for(feeds))
            shapes = torch.export.ShapesCollection()
            for tensor in (
                leaf for leaf in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)
            ):
                shapes[tensor] = dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO)
            program = torch.export.export(source.target, args, kwargs, dynamic_shapes=shapes, strict=False)
    except Exception:  # much that the tracing exporter takes cannot be captured
        return []
    finally:
        logging.disable(level)
    return [str(program.range_constraints), *getattr(program, "_guards_code", ())]


def sizes_in_the_code(source: Source, feeds: Feeds) -> list[int]:
    """Of the functions that one call runs: the user's own first, and then those of libraries."""
    own: list[int] = []
    borrowed: list[int] = []
    seen: set[object] = set()
    standard = sysconfig.get_path("stdlib")

    def on_a_call(frame: FrameType, event: str, _: object) -> None:
        code, file = frame.f_code, frame.f_code.co_filename
        is_installed = "-packages" in file
        if (
            event != "call"
            or file.startswith(_IGNORED)
            or _LIBRARIES.search(file)
            or (file.startswith(standard) and not is_installed)
        ):
            return
        owner = frame.f_locals.get("self")
        if (code, id(owner)) not in seen:
            seen.add((code, id(owner)))
            named = [frame.f_globals.get(name, getattr(type(owner), name, None)) for name in code.co_names]
            local = [value for value in frame.f_locals.values() if isinstance(value, int)]
            (borrowed if is_installed else own).extend(_numbers([*code.co_consts, *named, *local], 1))
            own.extend(
                _numbers(
                    [own for name, own in getattr(owner, "__dict__", {}).items() if name in code.co_names], _DEEPEST
                )
            )

    earlier = sys.getprofile()
    sys.setprofile(on_a_call)
    try:
        with contextlib.suppress(RuntimeFailure):
            source(feeds)
    finally:
        sys.setprofile(earlier)
    return _sizes([*own, *borrowed])


def _numbers(values: Iterable[Any], depth: int) -> Iterator[int]:
    for value in values:
        if type(value) in (int, float) and abs(value) < _SIZES.stop and value == int(value):
            yield int(value)
        elif depth and isinstance(value, tuple | list | dict) and len(value) <= 64:
            yield from _numbers(value.values() if isinstance(value, dict) else value, depth - 1)
        elif depth == _DEEPEST and not callable(value):
            yield from _numbers(getattr(value, "__dict__", {}).values(), depth - 1)


def _sizes(numbers: Iterable[int]) -> list[int]:
    return [number for number in dict.fromkeys(numbers) if number in _SIZES]
