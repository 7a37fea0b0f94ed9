"""ONNX Runtime's own optimizer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import onnx

from equiv.graph.hashes import structure
from equiv.graph.load import fetch_external_data
from equiv.graph.model import WEIGHT_BYTES, Model, externalized
from equiv.optimizers.family import DEFAULT, NO_RULE, CannotApply, Family, Stage
from equiv.optimizers.ort_rules import ENABLERS, LOSSY, known_rules
from equiv.optimizers.snippet import SessionSetup, Snippet, in_a_row, wrapped
from equiv.runtime.providers import Runtime
from equiv.scratch import folder_for_a_tool

_ROUND_TRIP = "off"
_LEVELS = {
    _ROUND_TRIP: "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    DEFAULT: "ORT_ENABLE_ALL",
}
_CALL = "onnxruntime.InferenceSession"


@dataclass(frozen=True)
class _Call:
    """One run of the optimizer."""

    level: str
    off: frozenset[str]
    entries: tuple[str, ...] = ()  # session entries to turn on
    rules: tuple[str, ...] = ()  # those that run alone

    @classmethod
    def alone(cls, names: Sequence[str]) -> "_Call":
        known = known_rules()
        rules = tuple(name for name in names if name != NO_RULE)
        entries = tuple(filter(None, map(known.get, rules)))
        return cls(_LEVELS[DEFAULT], frozenset(known).difference(rules), entries, rules)


class OnnxRuntime(Family):
    name = "ort"
    module = "onnxruntime"
    round_trip = _ROUND_TRIP
    bundles = ("basic", "extended", DEFAULT)
    follows_provider = True
    satisfies_checker = False
    has_entry_point = has_public_switches = True

    def __init__(self) -> None:
        self._last_without_rules: tuple[object, str] = (None, "")

    def passes(self) -> dict[str, str]:
        return {name: f"ONNX Runtime's optimizer at {_LEVELS[name]}." for name in self.bundles}

    def rules(self) -> dict[str, str]:
        return {name: "Lossy, so not in `each`." if name in LOSSY else "" for name in known_rules()}

    def each(self) -> list[str]:
        return [name for name in known_rules() if name not in LOSSY]

    def enablers(self, rule: str) -> Sequence[str]:
        return ENABLERS.get(rule, ())

    def baseline(self, stages: Sequence[Stage]) -> str | None:
        """`apply` itself tells whether single rules matched."""
        return self.round_trip if any(stage.name in (*_LEVELS, NO_RULE) for stage in stages) else None

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        for call in _calls(stages):
            result = _optimize(model, call, runtime)
            if not call.rules or self._matched(model, result, runtime):
                model = result
        return model

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        return [name for name, entry in known_rules().items() if not entry] if stage.name in self.bundles else []

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet:
        return in_a_row(_saving(call, runtime) for call in _calls(stages))

    def public_scripts(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Iterator[Snippet]:
        """Most users never save the optimized graph, so a session that only runs it comes first."""
        call, *later = _calls(stages)
        if call.entries and not later:  # its users turn such a rule on beside the default ones
            yield Snippet("", call=_CALL, session=SessionSetup(call.level, call.entries), with_defaults=True)
        if not later:
            yield Snippet("", call=_CALL, session=SessionSetup(call.level, call.entries, tuple(sorted(call.off))))
        yield self.script(stages, runtime)

    def _matched(self, model: Model, result: Model, runtime: Runtime) -> bool:
        """The runtime inlines functions and inserts casts whatever is off, so a change alone does not tell."""
        found = structure(result.proto)
        if found == structure(model.proto):
            return False
        key, last = (model.digest(), runtime.provider), self._last_without_rules
        if last[0] != key:
            last = self._last_without_rules = key, structure(_optimize(model, _Call.alone(()), runtime).proto)
        return found != last[1]


def _calls(stages: Sequence[Stage]) -> list[_Call]:
    calls = []
    for are_levels, adjacent in groupby(stages, lambda stage: stage.name in _LEVELS):
        if are_levels:
            calls += [_Call(_LEVELS[stage.name], stage.off) for stage in adjacent]
        else:
            calls.append(_Call.alone([stage.name for stage in adjacent]))
    return calls


def _saving(call: _Call, runtime: Runtime) -> Snippet:
    lines = [f"# Only {' and '.join(call.rules)} is left on."] if call.rules else []
    lines += [
        "options = ort.SessionOptions()",
        f"options.graph_optimization_level = ort.GraphOptimizationLevel.{call.level}",
    ]
    lines += [f'options.add_session_config_entry({entry!a}, "1")' for entry in call.entries]
    if runtime.custom_ops:
        lines += ["for library in libraries:", "    options.register_custom_ops_library(library)"]
    if call.off:
        lines.append(wrapped(f"off = {sorted(call.off)!a}"))
    keywords = f"providers={runtime.provider.chain!a}" + (", disabled_optimizers=off" if call.off else "")
    lines += [
        "with tempfile.TemporaryDirectory() as scratch:",
        '    options.optimized_model_filepath = scratch + "/optimized.onnx"',
        f"    ort.InferenceSession(model.SerializeToString(), options, {keywords})",
        "    model = onnx.load(options.optimized_model_filepath)",
    ]
    return Snippet("\n".join(lines), ("import tempfile", "import onnxruntime as ort"), _CALL)


def _optimize(model: Model, call: _Call, runtime: Runtime) -> Model:
    import onnxruntime as ort

    from equiv.runtime.backend import RuntimeFailure
    from equiv.runtime.own_ort import complaint, open_session, session_options

    if not runtime.provider.is_our_onnxruntime:
        raise CannotApply("ONNX Runtime's optimizer writes operators that only the same ONNX Runtime is sure to run")
    options = session_options(model, runtime)
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, call.level)
    for entry in ("session.disable_prepacking", *call.entries):
        options.add_session_config_entry(entry, "1")
    with folder_for_a_tool(model.folder) as scratch:
        file = Path(scratch, "optimized.onnx")
        options.optimized_model_filepath = str(file)
        if model.weight_bytes:
            prefix = "session.optimized_model_external_initializers"
            options.add_session_config_entry(f"{prefix}_file_name", "weights")
            options.add_session_config_entry(f"{prefix}_min_size_in_bytes", str(WEIGHT_BYTES))
        try:
            open_session(model, runtime, options, disabled_optimizers=set(call.off))
        except Exception as error:
            if "compiled nodes" in str(error):
                raise CannotApply("this provider compiles its nodes, so the optimized graph cannot be saved") from None
            raise RuntimeFailure(complaint(error)) from None
        proto = onnx.load(file, load_external_data=False)
        fetch_external_data(model.reclaim(proto, model.addressed()[1]), file, model.folder, copy=True)
    return externalized(proto, model.folder)
