"""The operators that a module ran on one input, as plain data. Running them again executes nothing else."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from equiv.errors import EquivError
from equiv.source.runner import Runner, as_a_refusal
from equiv.tolerance import Array, Feeds
from equiv.verdict import SourceLine

_OPERATOR = re.compile(r"(aten|prims)\.[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)
_REACHES_OUT = ("from_file", "save", "_print", "warn", "set_")
_MOVES = (
    *("view", "_unsafe_view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "t", "transpose", "permute"),
    *("slice", "select", "split", "split_with_sizes", "unbind", "as_strided"),
    *("clone", "detach", "alias", "lift_fresh", "contiguous", "dropout"),
)
_NAMED_KINDS = ("dtype", "layout", "memory_format")


class Step(NamedTuple):
    """Among its arguments a tensor is {"tensor": name}, and one of PyTorch's constants {"torch": name}."""

    operator: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    results: Sequence[str]
    line: SourceLine | None = None

    @property
    def operands(self) -> list[str]:
        return list(_tensors_in([*self.args, *self.kwargs.values()]))


def _tensors_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, list):
        yield from (name for item in argument for name in _tensors_in(item))
    elif isinstance(argument, dict) and "tensor" in argument:
        yield argument["tensor"]


def moves_only(operator: str) -> bool:
    return operator.split(".")[1].removesuffix("_copy") in _MOVES


@dataclass(frozen=True, eq=False)
class Program(Runner):
    """Without steps, it gives the results that were stored with it."""

    steps: Sequence[Step]
    constants: Mapping[str, Array]
    inputs: Mapping[str, tuple[str, tuple[int, ...]]]  # for each name that is fed: its tensor, and that one's shape
    outputs: Mapping[str, tuple[str, tuple[int, ...] | None]]

    @property
    def uses_torch(self) -> bool:
        return bool(self.steps)

    def _under(self, mode: AbstractContextManager[Any], feeds: Feeds) -> dict[str, Any]:
        with as_a_refusal():
            fed = {tensor: feeds[name].reshape(shape) for name, (tensor, shape) in self.inputs.items()}
            found = {**self.constants, **fed}
            found |= performed(self.steps, found, mode=mode) if self.steps else {}
            return {
                name: found[tensor] if shape is None else found[tensor].reshape(shape)
                for name, (tensor, shape) in self.outputs.items()
            }


def performed(
    steps: Sequence[Step],
    given: Mapping[str, Array],
    forced: Collection[str] = (),
    mode: AbstractContextManager[Any] | None = None,
) -> dict[str, Array]:
    """What each step gives. The readers of a tensor that is `forced` get the one that is given in its place."""
    try:
        import torch
    except ImportError:
        raise EquivError("this needs PyTorch; install equiv[torch]") from None
    from equiv.source.torch_values import array_of, tensor_of

    read = {name for step in steps for name in step.operands}
    held, made = {name: tensor_of(value) for name, value in given.items() if name in read}, dict[str, Any]()
    with torch.no_grad(), mode or nullcontext():
        for step in steps:
            operator = _operator(step.operator, torch)

            is_written = operator._schema.is_mutable
            tensors = {name: held[name].clone() if is_written else held[name] for name in step.operands}
            args = _decoded(list(step.args), tensors, torch)
            kwargs = {name: _decoded(own, tensors, torch) for name, own in step.kwargs.items()}
            results = torch.utils._pytree.tree_leaves(operator(*args, **kwargs))
            own = {name: value for name, value in zip(step.results, results, strict=False) if name}
            made |= own
            held |= {name: value for name, value in own.items() if name not in forced}
    return {name: array_of(value) for name, value in made.items()}


def _operator(name: str, torch: Any) -> Any:
    if not _OPERATOR.fullmatch(name) or name.split(".")[1] in _REACHES_OUT:
        raise ValueError(f"{name} is not one of PyTorch's own operators on tensors")
    space, packet, overload = name.split(".")
    found = getattr(getattr(getattr(torch.ops, space), packet), overload)
    if not isinstance(found, torch._ops.OpOverload):
        raise ValueError(f"{name} is no operator")
    return found


def _decoded(argument: Any, tensors: Mapping[str, Any], torch: Any) -> Any:
    match argument:
        case list():
            return [_decoded(item, tensors, torch) for item in argument]
        case {"tensor": name}:
            return tensors[name]
        case {"number": text}:
            return complex(text) if "j" in text else float(text)
        case {"torch": "cpu"}:
            return torch.device("cpu")
        case {"torch": name} if type(vars(torch).get(name)).__name__ in _NAMED_KINDS:
            return vars(torch)[name]
        case dict():
            raise ValueError("an argument cannot be stored")
    return argument


def as_code(step: Step) -> str:
    """Every text enters through `ascii`, or is checked to be a name."""

    def code(argument: Any) -> str:
        match argument:
            case list():
                return f"[{', '.join(map(code, argument))}]"
            case {"tensor": name} | {"torch": name} if not str(name).isidentifier():
                return "None"
            case {"tensor": name}:
                return str(name)
            case {"number": text}:
                return f"{'complex' if 'j' in text else 'float'}({text!a})"
            case {"torch": name}:
                return '"cpu"' if name == "cpu" else f"torch.{name}"
        return ascii(argument)

    arguments = [
        *map(code, step.args),
        *(f"{name}={code(own)}" for name, own in step.kwargs.items() if name.isidentifier()),
    ]
    targets = ", ".join(name or "_" for name in step.results) + "," * (
        len(step.results) == 1 and "split" in step.operator
    )
    return (
        f"{targets} = torch.ops.{step.operator}({', '.join(arguments)})"
        if _OPERATOR.fullmatch(step.operator)
        else "pass"
    )
