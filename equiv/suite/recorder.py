"""Stands around each watched call, and keeps the model from before it and the model from after it."""

import inspect
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from equiv.errors import EquivError, brief
from equiv.suite.reasons import Reason
from equiv.suite.watched import Arguments, Watched

if TYPE_CHECKING:
    from equiv.graph.model import Model

_ADAPTERS = "equiv.optimizers."  # through which equiv's own checks and assertions call the tools


@dataclass(frozen=True)
class Rewrite:
    """One call. It has a pair, or the reason why it has none."""

    label: str
    pair: "tuple[Model, Model] | None" = None
    reason: Reason | None = None
    detail: str = ""


@dataclass(eq=False)
class Tape:
    """The calls of one test, of one fixture that tests share, or of one import."""

    name: str
    is_skipped: bool = False
    rewrites: list[Rewrite] = field(default_factory=list)
    folder: Path | None = None  # of their weights, once there is a call


class Recorder:
    def __init__(self, scratch: Path, tape: Tape, max_mb: float) -> None:
        self.tape, self._max_mb = tape, max_mb
        self.called: set[Watched] = set()
        self._scratch, self._process = scratch, os.getpid()
        self._thread = threading.local()

    @contextmanager
    def onto(self, tape: Tape) -> Iterator[None]:
        earlier, self.tape = self.tape, tape
        try:
            yield
        finally:
            self.tape = earlier

    def wrap(self, watched: Watched, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def recording(*positional: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            self.called.add(watched)
            call = self._begun(watched, function, positional, keywords)
            if call is None:
                return function(*positional, **keywords)
            self._thread.is_inside = True
            try:
                returned = function(*positional, **keywords)
            except BaseException as error:
                call.abandon(error)
                raise
            finally:
                self._thread.is_inside = False
            call.finish(returned)
            return returned

        return recording

    def _begun(
        self, watched: Watched, function: Callable[..., Any], positional: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> "_Call | None":
        """None where the call is not to be recorded. Nothing that goes wrong here may reach the test."""
        if getattr(self._thread, "is_inside", False) or os.getpid() != self._process or _is_equivs_own_call():
            return None
        tape = self.tape
        try:
            from equiv.suite.snapshot import bytes_of, model_among

            arguments = _by_name(function, positional, keywords)
            values = [*positional, *keywords.values()]
            label, model = watched.label(arguments), model_among(values)
            if model is None:  # the calls inside it may have one
                tape.rewrites.append(Rewrite(label, reason=Reason.NO_MODEL))
                return None
            if tape.is_skipped:
                return _Call(tape, Rewrite(label, reason=Reason.MARKED))
            if departures := watched.departures(arguments):
                return _Call(tape, Rewrite(label, reason=Reason.MEANT, detail=", ".join(departures)))
            if (size := bytes_of(model) / 1e6) > self._max_mb:
                return _Call(tape, Rewrite(label, reason=Reason.TOO_LARGE, detail=f"it takes {size:,.2f} MB"))
            tape.folder = tape.folder or Path(tempfile.mkdtemp(dir=self._scratch))
            return _CopiedCall(tape, Rewrite(label), model, values, tape.folder)
        except Exception as error:
            return _Call(tape, _not_copied(Rewrite(watched.label({})), error))


class _Call:
    """One that is only counted."""

    def __init__(self, tape: Tape, rewrite: Rewrite) -> None:
        self._tape, self._rewrite = tape, rewrite

    def finish(self, returned: object) -> None:
        self._tape.rewrites.append(self._rewrite)

    def abandon(self, error: BaseException) -> None:
        """What a call leaves behind when it raises is no rewrite. Whether it may raise is for the test to say."""
        self._tape.rewrites.append(replace(self._rewrite, reason=Reason.RAISED, detail=type(error).__name__))


class _CopiedCall(_Call):
    def __init__(self, tape: Tape, rewrite: Rewrite, model: object, values: list[object], folder: Path) -> None:
        from equiv.suite.snapshot import is_a_proto, model_path, snapshot

        super().__init__(tape, rewrite)
        self._model, self._folder = model, folder
        self._holders = values
        self._files = {path: _version_of(path) for path in map(model_path, values) if path}
        self._original = snapshot(model, folder)
        self._others = [
            (value, value.SerializeToString()) for value in values if is_a_proto(value) and value is not model
        ]

    def _filled(self) -> list[object]:
        """The other models that the call was given, and changed."""
        return [value for value, before in self._others if value.SerializeToString() != before]

    def finish(self, returned: object) -> None:
        from equiv.suite.snapshot import model_among, snapshot, unpacked

        try:
            # The result is what the call returns, or else the file that it wrote, or else what it was given.
            candidates = unpacked(returned)
            written: list[object] = [path for path, version in self._files.items() if _version_of(path) != version]
            found = (model_among(values) for values in (candidates, written, self._filled(), self._holders))
            optimized = next((model for model in found if model is not None), self._model)
            self._rewrite = replace(self._rewrite, pair=(self._original, snapshot(optimized, self._folder)))
        except Exception as error:
            self._rewrite = _not_copied(self._rewrite, error)
        super().finish(returned)


def _not_copied(rewrite: Rewrite, error: BaseException) -> Rewrite:
    while error.__cause__:  # onnx-ir wraps what goes wrong in a node
        error = error.__cause__
    detail = brief(error) if isinstance(error, EquivError) else f"{type(error).__name__}: {brief(error)}"
    return replace(rewrite, reason=Reason.NOT_COPIED, detail=detail)


def _by_name(function: Callable[..., Any], positional: tuple[Any, ...], keywords: Mapping[str, Any]) -> Arguments:
    with suppress(TypeError, ValueError):  # the call will raise, or the function is native
        return {**inspect.signature(function).bind_partial(*positional).arguments, **keywords}
    return keywords


def _version_of(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None


def _is_equivs_own_call() -> bool:
    """An assertion of equiv's has judged its pair, and a test may expect it to fail."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(_ADAPTERS):
            return True
        frame = frame.f_back
    return False
