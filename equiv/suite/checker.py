"""Turns a tape into entries: sends each pair that is new to the worker."""

import hashlib
import shutil
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from equiv.errors import EquivError
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.settings import Settings
from equiv.suite.journal import Entry, Journal, Judgement
from equiv.suite.reasons import Reason
from equiv.suite.recorder import Rewrite, Tape
from equiv.verdict import Result, Verdict

if TYPE_CHECKING:
    from equiv.graph.model import Model


class Checker:
    def __init__(self, pool: Pool, settings: Settings, journal: Journal) -> None:
        self._pool, self._settings, self._journal = pool, settings, journal
        self.seconds = 0.0

    def require_providers(self) -> None:
        with self._pool.worker() as worker:
            try:
                worker.call(_call_judging, "provider_names", self._settings, timeout=self._settings.timeout)
            except WorkerFailed as failure:
                raise EquivError(f"trying the providers, the worker {failure}") from None

    def entries_of(self, tape: Tape) -> list[Entry]:
        """Empties the tape."""
        started = time.perf_counter()
        rewrites, tape.rewrites = tape.rewrites, []
        folder, tape.folder = tape.folder, None
        entries = []
        for rewrite in rewrites:
            if tape.is_skipped:
                rewrite = Rewrite(rewrite.label, reason=Reason.MARKED)
            pair, judgements = self._judged(rewrite)
            for judgement in judgements:
                result = replace(judgement.result, model=tape.name, pass_=rewrite.label)
                entries.append(Entry(replace(judgement, result=result), pair))
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        self.seconds += time.perf_counter() - started
        return entries

    def _judged(self, rewrite: Rewrite) -> tuple[str | None, list[Judgement]]:
        if rewrite.pair is None:
            return None, [_unjudged(rewrite.reason or Reason.BROKE, rewrite.detail)]
        original, optimized = rewrite.pair
        digests = original.digest(), optimized.digest()
        pair = hashlib.sha256("".join(digests).encode()).hexdigest()
        if digests[0] == digests[1]:
            return pair, [Judgement(Result(verdict=Verdict.UNCHANGED, message="the call left the model as it was"))]
        return pair, self._journal.once(pair, lambda: self._in_the_worker(original, optimized))

    def _in_the_worker(self, original: "Model", optimized: "Model") -> list[Judgement]:
        settings = self._settings
        with self._pool.worker() as worker:
            try:
                judgements: list[Judgement] = worker.call(
                    _call_judging, "judge", original, optimized, settings, timeout=settings.timeout
                )
            except WorkerFailed as failure:
                return [_unjudged(Reason.BROKE, f"the worker {failure}")]
            except (EquivError, OSError) as error:
                return [_unjudged(Reason.BROKE, str(error))]
        return judgements


def _unjudged(reason: Reason, detail: str) -> Judgement:
    message = f"{reason}: {detail}" if detail else str(reason)
    return Judgement(Result(verdict=Verdict.SKIPPED, message=message), reason)


def _call_judging(function: str, *arguments: object) -> Any:
    """By name, since importing `judging` would bring ONNX Runtime and Hypothesis into the tests' process."""
    from equiv.suite import judging

    return getattr(judging, function)(*arguments)
