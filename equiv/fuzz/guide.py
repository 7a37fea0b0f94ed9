"""What a pass gives away of the graphs that it looks for: the names and numbers in its code, and the code that ran."""

import dis
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from equiv.fuzz.generate import OPERATORS
from equiv.optimizers.family import Stage
from equiv.optimizers.user import resolve

T = TypeVar("T")
# A file, a line, and an instruction: the parts of one condition share a line.
Spot = tuple[str, int, int]

_MOST_OBJECTS = 20_000  # followed from a pass, so that a table of data does not hold the search up
_FRAMEWORKS = ("onnxscript.", "onnx_ir.")  # their objects hold a user's pass, and are no part of it
_SHORT_FOR = {"bn": "BatchNormalization", "batchnorm": "BatchNormalization", "quant": "QuantizeLinear"}


@dataclass(frozen=True)
class Hints:
    operators: frozenset[str] = frozenset()
    numbers: frozenset[float] = frozenset()
    lines: frozenset[tuple[str, int]] = frozenset()  # of the user's functions


def hints_of(stages: Sequence[Stage]) -> Hints:
    """This imports the user's passes, so it belongs in a worker."""
    operators = {name for stage in stages if stage.family != "user" for name in operators_named_in(stage.name)}
    passes = [stage.function or resolve(stage.name, stage.code) for stage in stages if stage.family == "user"]
    found = [part for the_pass in passes for part in _parts(the_pass)]
    codes = [part for part in found if isinstance(part, CodeType)]
    # In a pattern, an operator is an attribute: op.Relu.
    words = {*(part for part in found if isinstance(part, str)), *(name for code in codes for name in code.co_names)}
    numbers = {float(part) for part in found if isinstance(part, int | float) and abs(part) < 2**64}
    lines = {(code.co_filename, line) for code in codes for line in _lines(code)}
    return Hints(frozenset(operators | words.intersection(OPERATORS)), frozenset(numbers), frozenset(lines))


def operators_named_in(rule: str) -> Iterator[str]:
    """The operators in a name such as FuseReluClip or fuse_pad_into_conv."""
    words = [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", rule)]
    runs = {"".join(words[at : at + count]) for at in range(len(words)) for count in (1, 2, 3)}
    runs |= {run.removesuffix("s") for run in runs}
    yield from (name for name in OPERATORS if name.lower() in runs)
    yield from (name for short, name in _SHORT_FOR.items() if short in runs)


def _parts(root: object) -> Iterator[object]:
    """The code and the constants that a pass can reach without entering a library."""
    home = getattr(root, "__module__", None) or ""
    own = None if home.startswith(_FRAMEWORKS) else getattr(sys.modules.get(home), "__file__", None)
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    package = Path(own).parent if own and isinstance(root, FunctionType | type) else None

    def is_own(file: str | None) -> bool:
        in_package = file and package and str(package) not in libraries and Path(file).is_relative_to(package)
        return bool(
            file and not file.startswith("<") and (in_package or file == own or not file.startswith(tuple(libraries)))
        )

    pending, seen = [root], dict[int, object]()
    while pending and len(seen) < _MOST_OBJECTS:
        if id(entry := pending.pop()) not in seen:
            seen[id(entry)] = entry
            yield entry
            pending += _within(entry, is_own, is_root=entry is root)


def _within(entry: Any, is_own: Callable[[str | None], bool], *, is_root: bool) -> Iterable[object]:
    def file_of(owner: type) -> str | None:
        return getattr(sys.modules.get(owner.__module__), "__file__", None)

    match entry:
        case partial():
            return [entry.func, entry.args, entry.keywords]
        case MethodType() | staticmethod() | classmethod():
            return [entry.__func__]
        case FunctionType() if is_own(entry.__code__.co_filename):
            names = {name for code in _nested(entry.__code__) for name in code.co_names}
            used = [entry.__globals__[name] for name in sorted(names) if name in entry.__globals__]
            modules = [
                vars(part) for part in used if isinstance(part, ModuleType) and is_own(vars(part).get("__file__"))
            ]
            members = [module[name] for module in modules for name in sorted(names) if name in module]
            cells = [cell.cell_contents for cell in entry.__closure__ or () if "empty" not in repr(cell)]
            return [entry.__code__, entry.__defaults__, *used, *members, *cells]
        case CodeType():
            return entry.co_consts
        case dict():
            return [*entry, *entry.values()]
        case list() | tuple() | set() | frozenset():
            return entry
        case type():
            return [vars(owner)[name] for owner in entry.__mro__ if is_own(file_of(owner)) for name in vars(owner)]
        case FunctionType() | ModuleType():
            return []
    # A library's object, such as a rewrite rule, may hold the user's functions.
    is_holder = is_root or type(entry).__module__.startswith("onnxscript.rewriter") or is_own(file_of(type(entry)))
    return [type(entry), *getattr(entry, "__dict__", {}).values()] if is_holder else []


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _nested(constant) if isinstance(constant, CodeType) else ()


def _lines(code: CodeType) -> set[int]:
    return {line for _, line in dis.findlinestarts(code) if line and line != code.co_firstlineno}


def traced(files: frozenset[str], function: Callable[..., T], *arguments: Any) -> tuple[T, frozenset[Spot]]:
    """The call's result, and the spots of those files that it reached."""
    reached: set[Spot] = set()

    def on_step(frame: FrameType, event: str, argument: object) -> Any:
        reached.add((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_lasti))
        return on_step

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename not in files or frame.f_code.co_name == "<module>":
            return None
        frame.f_trace_opcodes = True
        return on_step

    outer = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 traces instructions only if some frame has asked before
    sys.settrace(on_call)
    try:
        return function(*arguments), frozenset(reached)
    finally:
        sys.settrace(outer)


def spans_of(lines: Iterable[tuple[str, int]]) -> str:
    """Such as "my_pass.py:3, 7-9"."""
    files = []
    for file, entries in groupby(sorted(lines), lambda entry: entry[0]):
        runs = ([line for _, (_, line) in run] for _, run in groupby(enumerate(entries), lambda e: e[1][1] - e[0]))
        files.append(f"{Path(file).name}:" + ", ".join(f"{r[0]}" + f"-{r[-1]}" * (len(r) > 1) for r in runs))
    return "; ".join(files)
