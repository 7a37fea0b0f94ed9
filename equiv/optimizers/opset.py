"""ONNX's version converter. The name of a pass is the opset to convert to."""

import re
from collections.abc import Sequence
from functools import cache

import onnx
from onnx import ModelProto, helper, version_converter

from equiv.errors import EquivError, brief
from equiv.graph.model import Model, externalized
from equiv.graph.validity import checker_complaint
from equiv.graph.walk import all_graphs, opset
from equiv.optimizers.family import NO_RULE, CannotApply, Family, Stage
from equiv.optimizers.snippet import Snippet, in_a_row
from equiv.runtime.providers import Runtime

_OLDEST_FOR_THE_RUNTIME = 7  # ONNX Runtime promises no kernel for an older one
_FIRST_IR_WITH_DEFAULTS = 4  # from which a weight that is listed as an input can be overridden
_CALL = "onnx.version_converter.convert_version"
_TRIAL = "trial (float[1] x) => (float[1] y) { y = Neg(x) }"
# The converter refuses by assertions in its own sources. One that fails in ONNX's graph library is an accident.
_OWN_ASSERTION = re.compile(r"version_converter[/\\].*?Assertion `.*?` failed: (.*)", re.DOTALL)
_OWN_VALIDATION = "Converted model failed validation"
_SPARSE = re.compile("sparse (initializer|tensor)", re.IGNORECASE)
_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)\((\d+)\)")


class Opset(Family):
    """`opset:none` converts a model to the opset that it has, which only reads and writes it."""

    name = "opset"
    module = "onnx"
    in_all = False
    bundles = ()
    follows_provider = True  # whether the result can be loaded does

    def passes(self) -> dict[str, str]:
        return {}

    def rules(self) -> dict[str, str]:
        return {str(version): f"ONNX's version converter, to opset {version}" for version in _loadable_opsets()}

    def preserving(self) -> list[str]:
        return self.each()

    def has(self, name: str) -> bool:
        return name == NO_RULE or name in map(str, _known_opsets())

    def unknown(self, name: str) -> EquivError:
        loadable = _loadable_opsets()
        return EquivError(
            f"{f'{self.name}:{name}'!r} names no opset: ONNX {onnx.__version__} has 1 to {_known_opsets()[-1]}, and "
            f"ONNX Runtime runs {loadable[0]} to {loadable[-1]}; write one, as in opset:{loadable[-1]}, or opset:each"
        )

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        result = model
        for stage in stages:
            result = _converted(result, stage.name)
        if opset(result.proto) != opset(model.proto) and runtime.provider.is_our_onnxruntime:
            _require_support(result, runtime)
        return result

    def stops(self, model: Model, stage: Stage) -> list[str]:
        if stage.name == NO_RULE:
            return []
        current, target = opset(model.proto), int(stage.name)
        step = 1 if target > current else -1
        return [str(version) for version in range(current + step, target, step)]

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet:
        return in_a_row(map(_snippet, stages))


def _snippet(stage: Stage) -> Snippet:
    own = 'max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))'
    lines = [f"version = {own}"] if stage.name == NO_RULE else []
    lines += [
        "try:",
        f"    model = {_CALL}(model, {'version' if lines else stage.name})",
        "except RuntimeError as error:  # to refuse the conversion would be a fix too",
        '    if "version_converter" in str(error):',
        "        sys.exit(0)",
        "    raise",
    ]
    return Snippet("\n".join(lines), call=_CALL)


def _converted(model: Model, name: str) -> Model:
    current = opset(model.proto)
    target = current if name == NO_RULE else int(name)
    if not current or (target == current and name != NO_RULE):
        return model
    try:
        # Some adapters read a weight, so it gets them all.
        proto = version_converter.convert_version(model.whole(), target)
    except (RuntimeError, version_converter.ConvertError) as error:
        if reason := _refusal(str(error), is_downward=target < current):
            raise CannotApply(f"the converter does not take it from {current} to {target}: {brief(reason)}") from None
        raise
    if target > current:
        _raise_ir_version(proto)
    return externalized(proto, model.folder)


def _refusal(complaint: str, is_downward: bool) -> str | None:
    """The reason, if the complaint says that the conversion is not supported."""
    if assertion := _OWN_ASSERTION.search(complaint):
        return assertion[1]
    # An older opset cannot say all that a newer one can. On the way up, an invalid result is an adapter's fault.
    if is_downward and _OWN_VALIDATION in complaint:
        return complaint
    return complaint if _SPARSE.search(complaint) else None


def _raise_ir_version(proto: ModelProto) -> None:
    """To the one that its opset came with. The converter leaves that to its caller."""
    needed = _least_ir_version(opset(proto))
    if proto.ir_version < _FIRST_IR_WITH_DEFAULTS <= needed:
        graphs = list(all_graphs(proto.graph))
        if any(_weights(graph) - {value.name for value in graph.input} for graph in graphs):
            return  # that is invalid at this version, and a later one would hide it
        for graph in graphs:  # so that they stay constants
            weights = _weights(graph)
            for at in reversed(range(len(graph.input))):
                if graph.input[at].name in weights:
                    del graph.input[at]
    proto.ir_version = max(proto.ir_version, needed)


def _weights(graph: onnx.GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer}


def _least_ir_version(version: int) -> int:
    return helper.find_min_ir_version_for([helper.make_opsetid("", version)], ignore_unknown=True)


def _require_support(model: Model, runtime: Runtime) -> None:
    """That a runtime lacks an opset, or a kernel for a valid node, is no fault of the converter."""
    import onnxruntime as ort

    from equiv.runtime.own_ort import open_session, session_options

    loadable, target = _loadable_opsets(), opset(model.proto)
    if target not in loadable:
        raise CannotApply(f"ONNX Runtime {ort.__version__} runs opsets {loadable[0]} to {loadable[-1]}, not {target}")
    options = session_options(model, runtime)
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        open_session(model, runtime, options)
    except Exception as error:  # the comparison reports any other complaint
        missing = _NO_KERNEL.search(str(error))
        if missing and not checker_complaint(model, "the converted model"):
            raise CannotApply(
                f"the result is valid, but {runtime.provider.name} has no kernel for its {missing[1]} at opset {target}"
            ) from None


def _known_opsets() -> range:
    return range(1, onnx.defs.onnx_opset_version() + 1)


@cache
def _loadable_opsets() -> range:
    newest = next(filter(_loads, reversed(_known_opsets())), _OLDEST_FOR_THE_RUNTIME)
    return range(_OLDEST_FOR_THE_RUNTIME, newest + 1)


def _loads(version: int) -> bool:
    import onnxruntime as ort

    header = f'<ir_version: {_least_ir_version(version)}, opset_import: ["" : {version}]>'
    options = ort.SessionOptions()
    options.log_severity_level = 4
    try:
        trial = onnx.parser.parse_model(f"{header} {_TRIAL}").SerializeToString()
        ort.InferenceSession(trial, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    except Exception:
        return False
    return True
