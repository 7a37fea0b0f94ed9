"""The functions through which the tools rewrite a model, and what a call to one is meant to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from equiv.errors import EquivError

Arguments = Mapping[str, Any]  # by the names of the parameters
_MOST_NAMED = 3  # of a call's passes or rules; more would fill the line


def _nothing(arguments: Arguments) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Watched:
    module: str
    name: str  # `function`, or `Class.method`
    # The passes or rules that a call applies, where it says.
    steps: Callable[[Arguments], Sequence[str]] = field(default=_nothing, compare=False)
    # The passes or options of a call that ask for a model which takes or gives something else.
    departures: Callable[[Arguments], Sequence[str]] = field(default=_nothing, compare=False)
    is_the_users: bool = False

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"

    def label(self, arguments: Arguments) -> str:
        """The `pass` of the call's result."""
        function = f"{self.module}.{self.name}"
        steps = list(dict.fromkeys(self.steps(arguments)))
        if 0 < len(steps) <= _MOST_NAMED:
            return f"{function}({', '.join(steps)})"
        return function


def named_by_the_user(reference: str) -> Watched:
    module, _, name = reference.partition(":")
    parts = [*module.split("."), *name.split(".")]
    if module.endswith(".py") or not all(part.isidentifier() for part in parts):
        raise EquivError(
            f"bad value {reference!r} for --equiv-watch: expected module:function, with the module as the tests "
            "import it, such as my_package.passes:fuse"
        )
    return Watched(module, name, is_the_users=True)


def _listed(value: object) -> list[Any]:
    """An iterator is left alone, since reading it would take its items from the tool."""
    return list(value) if isinstance(value, list | tuple) else []


def _given(arguments: Arguments, *names: str) -> list[str]:
    return [name for name in names if arguments.get(name)]


def _class_of_the_pass(arguments: Arguments) -> list[str]:
    return [type(arguments.get("self")).__name__]


def _names_of_rules(arguments: Arguments) -> list[str]:
    holder = arguments.get("self") or arguments.get("pattern_rewrite_rules")
    rules = _listed(getattr(holder, "rules", holder))
    return [str(getattr(rule, "name", None) or "rule") for rule in rules]


def _onnxoptimizer_passes(arguments: Arguments) -> list[str]:
    return [str(name) for name in _listed(arguments.get("passes"))]


def _onnxoptimizer_departures(arguments: Arguments) -> list[str]:
    from equiv.optimizers.onnxoptimizer import CHANGE_THE_MEANING

    return [name for name in _onnxoptimizer_passes(arguments) if name in CHANGE_THE_MEANING]


def _onnxslim_departures(arguments: Arguments) -> list[str]:
    return _given(arguments, "inputs", "outputs", "input_shapes", "dtype")


def _onnxsim_departures(arguments: Arguments) -> list[str]:
    from equiv.optimizers.onnxsim import is_exact

    inexact = [str(name) for name in _listed(arguments.get("extra_optimizers")) if not is_exact(name)]
    return [*_given(arguments, "overwrite_input_shapes", "input_shapes", "unused_output"), *inexact]


# The functions that take a ModelProto are here beside the passes that they call, since their own reading and writing
# can break a model too. So are the pipelines of fusions, whose steps leave placeholders for one another.
TOOLS = (
    Watched("onnx_ir.passes", "PassBase.__call__", _class_of_the_pass),
    Watched("onnxscript.rewriter", "RewriteRuleSet.apply_to_model", _names_of_rules),
    Watched("onnxscript.rewriter", "rewrite", _names_of_rules),
    Watched("onnxscript.rewriter.ort_fusions", "optimize_for_ort"),
    Watched("onnxscript.rewriter.ort_fusions._core", "fuse_xformers"),
    Watched("onnxscript.optimizer", "optimize"),
    Watched("onnxscript.optimizer", "fold_constants"),
    Watched("onnxscript.optimizer", "remove_unused_nodes"),
    Watched("onnxscript.optimizer", "remove_unused_functions"),
    Watched("onnxscript.version_converter", "convert_version"),
    Watched("onnxoptimizer", "optimize", _onnxoptimizer_passes, _onnxoptimizer_departures),
    Watched("onnxslim", "slim", departures=_onnxslim_departures),
    Watched("onnxsim", "simplify", departures=_onnxsim_departures),
    Watched("onnx.version_converter", "convert_version"),
)
