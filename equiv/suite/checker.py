"""Turns a tape into entries: sends each pair that is new to the worker."""

import hashlib
import shutil
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from equiv.advice import AS_FLAGS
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
        self._providers: list[str] = []
        self.seconds = 0.0

    def providers(self) -> list[str]:
        if not self._providers:
            try:
                self._providers = self._in_the_worker("provider_names")
            except WorkerFailed as failure:
                raise EquivError(f"trying the providers, the worker {failure}") from None
        return self._providers

    def entries_of(self, tape: Tape) -> list[Entry]:
        """Empties the tape."""
        started = time.perf_counter()
        rewrites, tape.rewrites = tape.rewrites, []
        folder, tape.folder = tape.folder, None
        entries = []
        runnable_before: dict[str, Model] = {}  # by the digest of a model that has a placeholder
        for rewrite in rewrites:
            if tape.is_skipped:
                rewrite = Rewrite(rewrite.label, reason=Reason.MARKED)
            # A fusion may bring in a placeholder that a later one takes out. The two are then one rewrite.
            if rewrite.pair and (start := runnable_before.get(rewrite.pair[0].digest())):
                rewrite = replace(rewrite, pair=(start, rewrite.pair[1]), label=f"the calls up to {rewrite.label}")
            pair, judgements = self._judged(rewrite)
            if rewrite.pair and any(judgement.reason is Reason.PLACEHOLDER for judgement in judgements):
                runnable_before[rewrite.pair[1].digest()] = rewrite.pair[0]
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
        digests = [model.digest() for model in rewrite.pair]
        pair, models = hashlib.sha256("".join(digests).encode()).hexdigest(), rewrite.pair
        try:
            if digests[0] == digests[1]:
                return pair, [_unchanged(provider) for provider in self.providers()]
            return pair, self._journal.once(pair, lambda: self._in_the_worker("judge", *models))
        except WorkerFailed as failure:
            return pair, [_unjudged(Reason.BROKE, f"the worker {failure}")]
        except (EquivError, OSError) as error:
            return pair, [_unjudged(Reason.BROKE, str(error))]

    def _in_the_worker(self, function: str, *arguments: object) -> Any:
        with self._pool.worker() as worker:
            return worker.call(_call_judging, function, *arguments, self._settings, timeout=self._settings.timeout)


def _unchanged(provider: str) -> Judgement:
    return Judgement(Result(verdict=Verdict.UNCHANGED, message="the call left the model as it was", provider=provider))


def _unjudged(reason: Reason, detail: str) -> Judgement:
    message = f"{reason}: {AS_FLAGS(detail)}" if detail else str(reason)
    return Judgement(Result(verdict=Verdict.SKIPPED, message=message), reason)


def _call_judging(function: str, *arguments: object) -> Any:
    """By name, since importing `judging` would bring ONNX Runtime and Hypothesis into the tests' process."""
    from equiv.suite import judging

    return getattr(judging, function)(*arguments)
