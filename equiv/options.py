"""Declares and validates options. Flags, Python keywords and configuration files share these names and forms."""

import copy
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from equiv.advice import Flag
from equiv.errors import EquivError, unknown_name
from equiv.settings import Settings

# Set by the pytest plugin, and read by the assertions.
test_run_options: dict[str, Any] = {}
# Every worker holds all samples, so an iterator that never ends must stop before it fills the memory.
_MOST_DRAWN_SAMPLES, _MOST_DRAWN_BYTES = 100_000, 2e9


def flag_of(name: str) -> Flag:
    return Flag.named(OPTIONS[name].usage.split()[0].partition("/")[0])


def with_options(settings: Settings, options: Mapping[str, Any], *, are_flags: bool = False) -> Settings:
    """`settings` overridden by `options`. Tables merge entry by entry."""
    changes: dict[str, Any] = {}
    for key, raw in options.items():
        name = key.replace("-", "_")
        name = _FLAG_SPELLINGS.get(name, name)
        if name.startswith("no_") and name[3:] in OPTIONS and isinstance(raw, bool):  # as the flag is spelled
            name, raw = name[3:], not raw
        if name in ("passes", "json", "junit", "html", "markdown", "baseline"):
            raise EquivError(f"{key!r} is no setting; give it on the command line, as `--{name}`")
        if name not in OPTIONS:
            raise unknown_name("option", key, OPTIONS)
        if raw is None and name != "out":
            continue
        try:
            value = OPTIONS[name].parse(raw)
        except (TypeError, ValueError, OverflowError) as error:
            shown = " ".join(map(repr, _several(raw) or [raw]))
            raise EquivError(f"bad value {shown} for {flag_of(name) if are_flags else key}: {error}") from None
        changes[name] = {**getattr(settings, name), **value} if isinstance(value, dict) else value
    return replace(settings, **changes)


def rereadable(options: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that can be parsed more than once: an iterator or a calibration reader under `inputs` is drawn empty."""
    return {key: _drawn(raw) if key == "inputs" else raw for key, raw in options.items()}


def _drawn(raw: Any) -> Any:
    if hasattr(raw, "get_next"):
        raw = iter(lambda reader=raw: reader.get_next() or None, None)  # type: ignore[misc]
    if isinstance(raw, Mapping | str | list | tuple) or not isinstance(raw, Iterable):
        return raw
    entries, size = [], 0
    for entry in raw:
        if not isinstance(entry, Mapping | str | os.PathLike):
            return [entry]  # parsing refuses it
        if isinstance(entry, Mapping):  # a loader may fill the same buffers again
            entry = {name: copy.copy(value) for name, value in entry.items()}
            size += sum(getattr(value, "nbytes", 0) for value in entry.values())
        entries.append(entry)
        if len(entries) > _MOST_DRAWN_SAMPLES or size > _MOST_DRAWN_BYTES:
            limit = f"{_MOST_DRAWN_SAMPLES:,} samples or {_MOST_DRAWN_BYTES / 1e9:g} GB"
            raise EquivError(f"`inputs` gives more than {limit}; take some with itertools.islice")
    if not entries:
        raise EquivError("`inputs` gives no sample; an iterator or a reader that has been read before must start anew")
    return entries


def _whole(minimum: int) -> Callable[[Any], int]:
    def parse(raw: Any) -> int:
        if not str(raw).strip().isdecimal() or int(raw) < minimum:
            raise ValueError(f"expected a whole number of at least {minimum}")
        return int(raw)

    return parse


def _number(raw: Any) -> float:
    with suppress(ValueError):
        if not math.isnan(number := float(str(raw).replace("\N{MINUS SIGN}", "-"))):
            return number
    raise ValueError("expected a number such as 0.5 or 1e-4")


def _real(raw: Any) -> float:
    if not math.isfinite(number := _number(raw)):
        raise ValueError("expected a finite number")
    return number


def _non_negative(raw: Any) -> float:
    if _real(raw) < 0:
        raise ValueError("it cannot be negative")
    return _real(raw)


def _positive(raw: Any) -> float:
    if _real(raw) <= 0:
        raise ValueError("it must be above zero")
    return _real(raw)


def _switch(raw: Any) -> bool:
    if not isinstance(raw, bool):
        raise ValueError("expected true or false")
    return raw


def _several(raw: Any) -> list[Any]:
    return list(raw) if isinstance(raw, list | tuple) else [raw]


def _names(raw: Any) -> tuple[str, ...]:
    names = tuple(name.strip() for item in _several(raw) for name in str(item).split(",") if name.strip())
    if not names:
        raise ValueError("expected at least one name")
    return names


def _path(raw: Any) -> Path:
    return Path(os.fspath(raw)).expanduser()


def _existing_paths(raw: Any) -> tuple[Path, ...]:
    paths = tuple(map(_path, _several(raw)))
    if absent := [path for path in paths if not path.exists()]:
        raise ValueError(f"{absent[0]} does not exist")
    return tuple(path.absolute() for path in paths)


def _samples(raw: Any) -> tuple[Path | Mapping[str, Any], ...]:
    raw = _drawn(raw)
    if not all(isinstance(entry, Mapping | str | os.PathLike) for entry in _several(raw)):
        raise EquivError(
            "`inputs` takes paths, or dicts of arrays by input name, such as {'x': array}: one, an iterable of them, "
            "or a CalibrationDataReader"
        )
    if not _several(raw):
        raise ValueError("it holds no sample")
    return tuple(dict(entry) if isinstance(entry, Mapping) else _existing_paths(entry)[0] for entry in _several(raw))


def _interval(number: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, Any]]:
    def parse(raw: Any) -> tuple[Any, Any]:
        ends = raw.split("..") if isinstance(raw, str) else _several(raw)
        if len(ends) not in (1, 2):
            raise ValueError("expected N or LO..HI")
        try:
            low, high = number(ends[0]), number(ends[-1])
        except ValueError as error:
            raise ValueError(f"{error}, or LO..HI") from None
        if low > high:
            raise ValueError("the low end is above the high end")
        if low == math.inf or high == -math.inf:
            raise ValueError("it holds no finite number")
        return low, high

    return parse


def _table(value: Callable[[Any], Any], *, split_at_last: bool = True) -> Callable[[Any], dict[str, Any]]:
    def parse(raw: Any) -> dict[str, Any]:
        if isinstance(raw, Mapping):
            return {str(name): value(entry) for name, entry in raw.items()}
        parts = [str(item).rpartition("=") if split_at_last else str(item).partition("=") for item in _several(raw)]
        if split_at_last and any(re.search("=.*,", name) for name, _, _ in parts):
            raise ValueError("give one NAME=VALUE each time, and repeat the option")
        if not all(name and equals for name, equals, _ in parts):
            raise ValueError("expected NAME=VALUE")
        return {name.strip(): value(entry.strip()) for name, _, entry in parts}

    return parse


def _per_provider(raw: Any) -> dict[str, str]:
    options: dict[str, Any] = {}
    for name, entry in _table(lambda entry: entry, split_at_last=False)(raw).items():
        options |= {f"{name}.{key}": entry[key] for key in entry} if isinstance(entry, Mapping) else {name: entry}
    if not all("." in name for name in options):
        raise ValueError("expected PROVIDER.KEY=VALUE")
    texts = {name: json.dumps(entry) for name, entry in options.items() if isinstance(entry, Mapping)}
    return {name: str(int(entry) if isinstance(entry, bool) else entry) for name, entry in options.items()} | texts


def _budget(raw: Any) -> dict[str, float]:
    if not isinstance(raw, Mapping):
        raw = [item for entry in _several(raw) for item in str(entry).split(",") if item.strip()]
    limits: dict[str, float] = {}
    for key, entry in _table(lambda entry: entry)(raw).items():
        pairs = {f"{key}:{name}": entry[name] for name in entry} if isinstance(entry, Mapping) else {key: entry}
        for target, limit in pairs.items():
            output, colon, name = (part.strip() for part in target.rpartition(":"))
            name = name.lower().replace("-", "_")
            if name not in _FIGURES:
                raise ValueError(f"expected NAME=VALUE or OUTPUT:NAME=VALUE, with one of {', '.join(_FIGURES)}")
            low, high = _FIGURES[name]
            if not low <= _real(limit) <= high:
                raise ValueError(f"{name} lies between {low:g} and {high:g}")
            limits[output + colon + name] = _real(limit)
    if not limits:
        raise ValueError("expected NAME=VALUE")
    return limits


class Option(NamedTuple):
    parse: Callable[[Any], Any]
    usage: str  # the flag and its value; "..." after them if it may be repeated
    help: str


_FIGURES = {
    "cosine": (-1, 1),
    "sqnr": (-math.inf, math.inf),
    "top1": (0, 1),
    "kl": (0, math.inf),
    "max_abs": (0, math.inf),
}
_FLAG_SPELLINGS = {"dim": "dims", "range": "ranges", "provider_option": "provider_options"}
# Under the names of the fields of `Settings`, in the order of `--help`.
OPTIONS = {
    "cross_provider": Option(_switch, "--cross-provider", "Apply no pass: check each provider against the CPU."),
    "rename": Option(_table(str), "--rename OLD=NEW ...", "An input or output that was renamed on purpose."),
    "providers": Option(_names, "--providers all|NAME,...", "Where models run; see `equiv providers`.  [default: all]"),
    "provider_options": Option(_per_provider, "--provider-option PROVIDER.KEY=VALUE ...", "Passed to that provider."),
    "examples": Option(_whole(1), "--examples N", "Inputs for each pair.  [default: 100, fewer for slow models]"),
    "seed": Option(_whole(0), "--seed N", "Seed of the inputs.  [default: 0]"),
    "time": Option(_positive, "--time SECONDS", "Search for this long in all."),
    "dims": Option(_table(_interval(_whole(0))), "--dim NAME=N|LO..HI ...", "Sizes of a dynamic dimension."),
    "ranges": Option(_table(_interval(_number)), "--range INPUT=LO..HI ...", "Values of an input."),
    "inputs": Option(_samples, "--inputs PATH ...", "Samples: .npz, .npy, Polygraphy's .json, prompts, or folders."),
    "samples_only": Option(_switch, "--samples-only/--no-samples-only", "Run the samples, and generate nothing."),
    "tokenizer": Option(
        lambda raw: _existing_paths(raw)[0], "--tokenizer FILE", "For a .txt of prompts.  [default: beside the model]"
    ),
    "max_input_mb": Option(_positive, "--max-input-mb MB", "Memory for one set of inputs.  [default: 256]"),
    "max_memory": Option(_positive, "--max-memory GB", "For all processes together.  [default: half of what is free]"),
    "atol": Option(_non_negative, "--atol X", "Decide by |gap| <= atol + rtol*|original|, not by measured noise."),
    "rtol": Option(_non_negative, "--rtol X", "See --atol."),
    "lossy": Option(_switch, "--lossy/--no-lossy", "The optimized graph may round as its types and scales declare."),
    "budget": Option(
        _budget, "--budget NAME=VALUE,... ...", "With --lossy: the least cosine, sqnr or top1, the most kl or max_abs."
    ),
    "strict": Option(_switch, "--strict/--no-strict", "Fail on drift too."),
    "require_proof": Option(_switch, "--require-proof/--no-require-proof", "A result without a proof is inconclusive."),
    "proofs": Option(_switch, "--proofs/--no-proofs", "Prove what can be proved, and sample the rest.  [default: on]"),
    "outputs": Option(_names, "--outputs NAME,...", "Compare only these outputs."),
    "custom_ops": Option(_existing_paths, "--custom-ops LIBRARY ...", "A custom-operator library to load."),
    "jobs": Option(_whole(1), "--jobs N", "Worker processes.  [default: one a core, up to 8]"),
    "timeout": Option(_positive, "--timeout SECONDS", "For one pass call or one run.  [default: 120]"),
    "diagnose_time": Option(
        _non_negative, "--diagnose-time SECONDS", "To blame and reduce one failure.  [default: 45]"
    ),
    "shortcuts": Option(
        _switch, "--shortcuts/--no-shortcuts", "Prove, and skip work that cannot change a verdict.  [default: on]"
    ),
    "out": Option(
        lambda raw: None if raw is None else _path(raw), "--out DIR", "Where reproducers go.  [default: .equiv]"
    ),
    "keep_data": Option(
        _switch, "--keep-data/--no-keep-data", "Reproducers and reports may hold your weights, samples and metadata."
    ),
    "keep_going": Option(_switch, "--keep-going/--no-keep-going", "Go on after a finding: a result for each fault."),
    "scheduler": Option(str, "--scheduler ADDRESS", "Run on this Dask cluster."),
}
