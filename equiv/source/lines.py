"""Where in the user's code a node or an operator came from."""

import re
import sysconfig
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from onnx import NodeProto

from equiv.verdict import SourceLine

_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9})')
_PACKAGES = re.compile(r".*/(site|dist)-packages/")


def line_of(node: NodeProto) -> SourceLine | None:
    """From the metadata that `torch.onnx.export` leaves."""
    said = {entry.key.rpartition(".")[2]: entry.value for entry in node.metadata_props if isinstance(entry.value, str)}
    # The last scope is the operator's own name.
    scopes = re.findall(r"'([^'\n]*)'", said.get("name_scopes", ""))[:-1]
    return line_in(said.get("stack_trace", ""), scopes[-1] if scopes else "")


def line_in(stack_trace: str, module: str) -> SourceLine | None:
    return innermost([(file, int(line)) for file, line in _FRAME.findall(stack_trace)][::-1], module)


def innermost(frames: Iterable[tuple[str, int]], module: str) -> SourceLine | None:
    """Of frames from the innermost outwards: the first outside PyTorch, if there is one."""
    own = [
        (_shown(file), line)
        for file, line in frames
        if not file.startswith(("<eval_with_key", "<frozen", _STANDARD)) or "-packages" in file
    ]
    outside = [frame for frame in own if not frame[0].startswith("torch/")]
    layers = [frame for frame in own if frame[0].startswith("torch/nn/modules/")]
    return next((SourceLine(*frame, module) for frame in (*outside, *layers, *own)), None)


_STANDARD = sysconfig.get_path("stdlib")


def _shown(file: str) -> str:
    """Never an absolute path, which would tell of the user's machine."""
    path = PureWindowsPath(file)
    if found := _PACKAGES.match(text := path.as_posix()):
        return text[found.end() :]
    if Path(file).is_absolute() and Path(file).is_relative_to(Path.cwd()) and len(Path.cwd().parts) > 1:
        return Path(file).relative_to(Path.cwd()).as_posix()
    return path.name if path.anchor else text
