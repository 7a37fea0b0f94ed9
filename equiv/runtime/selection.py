"""Finds the providers that the user named, makes sure that each really works, and learns how."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from equiv.advice import Flag
from equiv.errors import EquivError, unknown_name
from equiv.graph.load import parse_text
from equiv.graph.model import Model
from equiv.isolation.steps import step
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.provider_names import runs_code_of_the_users
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.hosted import started
from equiv.runtime.outside import from_its_name, packaged
from equiv.runtime.probes import measured
from equiv.runtime.providers import CPU, REFERENCE, REMOTE, Provider, Runtime, configured, listed
from equiv.runtime.session import Session
from equiv.settings import Settings

_TRIAL = '<ir_version: 8, opset_import: ["" : 17]> trial (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }'
_TRIAL_TIMEOUT = 120


def every_provider() -> list[Provider]:
    return [*listed(), *packaged()]


def surveyed(caller: Caller) -> list[Provider]:
    providers = caller.call(every_provider, timeout=_TRIAL_TIMEOUT)
    return [_tried(caller, configured(provider, {})) for provider in providers]


def selected(caller: Caller, settings: Settings) -> list[Provider]:
    """The providers to check on. One that is named and does not work is an error, never a silent CPU."""
    if settings.custom_ops:
        try:
            problem = caller.call(_trial, Runtime(CPU, settings.custom_ops), timeout=_TRIAL_TIMEOUT)
        except WorkerFailed as failure:
            problem = f"loading it {failure}"
        if problem:
            raise EquivError(f"{Flag.CUSTOM_OPS}: {problem}")
    if settings.providers == ("cpu",) and not settings.provider_options:
        return [CPU]
    named = {name.lower() for name in settings.providers}
    named |= {option.partition(".")[0].lower() for option in settings.provider_options if "all" in named}
    asked = wanted(caller.call(every_provider, timeout=_TRIAL_TIMEOUT), settings)
    chosen = [_tried(caller, provider, settings.timeout) for provider in asked]
    for provider in chosen:
        if provider.problem and (provider.guest or named & {provider.name, provider.full_name.lower()}):
            raise EquivError(f"provider {provider.name!r} is unusable; {provider.problem}")
    return [provider for provider in chosen if not provider.problem]


def wanted(providers: Sequence[Provider], settings: Settings) -> list[Provider]:
    """Those that the settings name, with the user's options. `all` is each of the installed ONNX Runtime's."""
    by_name = {name.lower(): entry for entry in providers if not entry.guest for name in (entry.full_name, entry.name)}
    by_name |= {entry.name: entry for entry in providers}

    def named(name: str) -> Provider:
        if runs_code_of_the_users(name):
            return from_its_name(name, named)
        if name.endswith(".py"):
            raise EquivError(f"provider {name!r}: say which class or module in it is the backend, as in {name}:NAME")
        if "/" in name:
            raise EquivError(f"provider {name!r}: for the ONNX Runtime of that environment, write cpu@{name}")
        if name.startswith("<"):
            raise EquivError(f"provider {name}: a backend runs in a process of its own, so name it as 'file.py:NAME'")
        if name.lower() in ("azure", REMOTE.lower()):
            raise EquivError("the Azure provider calls remote endpoints, so equiv does not use it")
        if name.lower() not in by_name:
            raise unknown_name("provider", name.lower(), [provider.name for provider in providers])
        return by_name[name.lower()]

    installed = [entry for entry in providers if not (entry.problem or entry.guest or entry.name == REFERENCE.name)]
    asked = (entry for name in settings.providers for entry in (installed if name.lower() == "all" else [named(name)]))
    chosen = {provider.name: provider for provider in asked}
    given: dict[str, dict[str, str]] = {}
    for option, value in settings.provider_options.items():
        name, key = split_option(option, settings)
        given.setdefault(named(name).name, {})[key] = value
    return [
        replace(configured(provider, given), optimizes=settings.cross_provider and not provider.is_baseline)
        for provider in chosen.values()
    ]


def split_option(option: str, settings: Settings) -> tuple[str, str]:
    """The provider and the key. A provider's name may have dots of its own."""
    names = (name for name in settings.providers if option.startswith(f"{name}."))
    name = max(names, key=len, default=option.partition(".")[0])
    return name, option[len(name) + 1 :]


def _tried(caller: Caller, provider: Provider, timeout: float = _TRIAL_TIMEOUT) -> Provider:
    if provider.problem or provider.is_baseline:
        return provider
    try:
        if provider.guest:
            version, problem = caller.call(_start, Runtime(provider), timeout=_TRIAL_TIMEOUT)
            provider = replace(provider, version=version)
        else:
            problem = caller.call(_trial, Runtime(provider), timeout=_TRIAL_TIMEOUT)
    except WorkerFailed as failure:
        problem = f"a trial run {failure}"
    if problem:
        return replace(provider, problem=f"it does not start: {problem}. To set it up, {provider.install}")
    traits = provider.traits
    with contextlib.suppress(WorkerFailed):  # it may still run the user's model
        limit = min(timeout, _TRIAL_TIMEOUT) if provider.guest else _TRIAL_TIMEOUT
        traits = caller.call(measured, Runtime(provider), timeout=limit)
    if provider.guest and not provider.guest.is_onnxruntime:  # its optimizer has no switch, whatever the probes met
        traits = replace(traits, rewrites=True, has_other_kernels=True)
    return replace(provider, traits=traits)


def _start(runtime: Runtime) -> tuple[str | None, str | None]:
    """Its version, or its problem."""
    try:
        with step("start the runtime"):
            version = started(runtime).version
    except RuntimeFailure as failure:
        return None, str(failure)
    guest = runtime.provider.guest
    if guest and guest.setup:  # a user's has no version, and need not have the trial's operator
        return None, None
    return version, _trial(runtime)


def _trial(runtime: Runtime) -> str | None:
    try:
        Session(Model(parse_text(_TRIAL), Path()), runtime, "trial").run({"x": np.eye(2, dtype=np.float32)})
    except RuntimeFailure as failure:
        return str(failure)
    return None
