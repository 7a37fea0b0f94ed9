"""Takes the user's weights, samples and metadata out of a failure, as far as it still fails without them."""

import contextlib
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from equiv.diagnose.diagnosis import Diagnosis
from equiv.diagnose.minimize import minimal_subset
from equiv.diagnose.reduce import plainer_values
from equiv.diagnose.stand_ins import rearranged, stand_in
from equiv.diagnose.trials import OutOfTime, Trials
from equiv.graph.holdings import Weight, descriptions_of, is_a_plain_number, weights_of, without_descriptions
from equiv.graph.model import Model
from equiv.graph.signature import inputs
from equiv.isolation.worker import Caller
from equiv.oracle.gaps import leaves
from equiv.scratch import NoRoom
from equiv.search.task import Task
from equiv.tolerance import Array, Feeds, is_float

_SECONDS = 60  # whatever is left of --diagnose-time, since a leak must not depend on the machine's speed
_FACTORS = (1, 8, 2**-10, 1, 2**10)  # of an input's magnitude, one for each try
_MOST_REARRANGED = 2**24  # elements, which sort in seconds
_FEW_VALUES = 2**12  # an input with more distinct ones than these is not searched for in the weights


class Secret(NamedTuple):
    kind: str  # "weight", "input" or "metadata"
    key: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}" if self.name else f"the {self.kind}"


_METADATA = Secret("metadata")


class _Variant(NamedTuple):
    original: Model
    feeds: Feeds | None
    optimized: Model | None
    left: tuple[Secret, ...]  # which could not be replaced


def disguised(caller: Caller, task: Task, diagnosis: Diagnosis) -> Diagnosis:
    """Its `private` names what is still the user's."""
    diagnosis, earlier = _with_other_earlier_inputs(caller, task, diagnosis)
    disguise = _Disguise(caller, task, diagnosis)
    if not task.settings.keep_data:
        with contextlib.suppress(OutOfTime, NoRoom):
            disguise.search()
    return replace(diagnosis, case=disguise.best, private=tuple(dict.fromkeys(map(str, [*disguise.kept, *earlier]))))


def _with_other_earlier_inputs(caller: Caller, task: Task, diagnosis: Diagnosis) -> tuple[Diagnosis, list[Secret]]:
    """They may be samples, or tensors that follow from the weights. Also returns whether they had to stay."""
    case, rng = diagnosis.case, np.random.default_rng(0)
    has_elements = any(array.size for feeds in case.earlier for array in leaves(feeds).values())
    if not has_elements or not (
        task.domain.samples or (case.original is not task.original and weights_of(task.original))
    ):
        return diagnosis, []
    trials = Trials(caller, replace(task, settings=replace(task.settings, diagnose_time=_SECONDS)), case)
    others = [{name: stand_in(value, rng) for name, value in feeds.items()} for feeds in case.earlier]
    with contextlib.suppress(OutOfTime, NoRoom):
        if not task.settings.keep_data and trials.attempt(case.original, case.feeds, case.optimized, earlier=others):
            return replace(diagnosis, case=trials.best), []
    return diagnosis, [Secret("earlier input")]


class _Disguise:
    def __init__(self, caller: Caller, task: Task, diagnosis: Diagnosis) -> None:
        self._caller, self._task, self._case, self._locally = caller, task, diagnosis.case, diagnosis.locally
        self._deadline = time.monotonic() + _SECONDS
        self._real = weights_of(task.original) + (weights_of(task.optimized) if not self._case.pipeline else [])
        self._secrets = list(self._found())
        self.best, self.kept = self._case, self._secrets

    def search(self) -> None:
        secrets = self._secrets
        if not secrets or any(self._fails([], turn) for turn in range(len(_FACTORS))):
            return
        kinds = [[secret for secret in secrets if secret.kind == kind] for kind in ("metadata", "input", "weight")]
        first = next(
            (some for some in (*kinds, kinds[1] + kinds[2]) if 0 < len(some) < len(secrets) and self._fails(some)),
            secrets,
        )
        minimal_subset(first, self._fails)

    def _found(self) -> Iterable[Secret]:
        case = self._case
        models = [case.original, *filter(None, [case.optimized])]
        if any(next(descriptions_of(model.proto), None) for model in models):
            yield _METADATA
        # Whatever a pass makes of a model without weights, that holds none of the user's.
        for model in models[: 1 if case.pipeline else 2] if self._real else ():
            yield from {weight.key: Secret("weight", weight.key, weight.name) for weight in weights_of(model)}.values()
        fed = {port.name for port in inputs(self._task.original.proto)}
        for name, value in (case.feeds or {}).items():
            arrays = (
                [np.array([*value, *value.values()], object)]
                if isinstance(value, dict)
                else leaves({"": value}).values()
            )
            if any(self._may_be_private(array, name in fed) for array in arrays):
                yield Secret("input", name, name)

    def _may_be_private(self, array: Array, is_fed: bool) -> bool:
        """An inner tensor follows from the weights, and an input that equiv made may have been aimed at one."""
        samples = self._task.domain.samples
        if not array.size or not (samples or self._real):
            return False
        if array.dtype.kind in "Oc":
            return bool(samples) or any(weight.read().dtype.kind == array.dtype.kind for weight in self._real)
        values = np.unique(abs(array.astype(np.float64)))
        values = values[np.isfinite(values) & (values != 0)]
        if samples:  # shrinking leaves one value, at one place or at all
            return len(values) > 0 and not (values.tolist() == [1] and np.count_nonzero(array) in (1, array.size))
        if not is_fed:
            return len(values) > _FEW_VALUES or not all(is_a_plain_number(value, array.dtype) for value in values)
        odd = [value for value in values[:_FEW_VALUES] if not is_a_plain_number(value, array.dtype)]
        small = (own for weight in self._real if not weight.is_large and (own := weight.read()).dtype.kind not in "Oc")
        return bool(odd) and any(_is_near(values, abs(own.astype(np.float64)), is_float(array.dtype)) for own in small)

    def _fails(self, kept: Collection[Secret], turn: int = 0) -> bool:
        """With all but these replaced. If so, that is the best case from now on."""
        case, is_whole = self._case, self._case.original is self._task.original
        settings = replace(self._task.settings, diagnose_time=self._deadline - time.monotonic())
        trials = Trials(self._caller, task := replace(self._task, settings=settings), case)
        replaced = {secret for secret in self._secrets if secret not in kept}
        if (
            variant := trials.call(
                _variant, case.original, case.feeds, None if case.pipeline else case.optimized, replaced, turn
            )
        ) is None:
            return False
        trials = Trials(self._caller, replace(task, original=variant.original) if is_whole else task, case)
        trials.locally = self._locally
        if not trials.attempt(*variant[:3]):
            return False
        left = [*kept, *variant.left]
        if (made := trials.best.optimized) and case.pipeline:
            gone = {secret.key for secret in replaced} | {weight.key for weight in self._real}
            if any(weight.key in gone - {secret.key for secret in left} for weight in weights_of(made)):
                return False  # the pass brings the user's weights with it
            if _METADATA not in kept:
                trials.best = replace(trials.best, optimized=without_descriptions(made))
        self.best, self.kept = trials.best, left
        if (
            any(secret.kind == "input" for secret in replaced)
            and not left
            and not is_whole
            and self._task.settings.diagnose_time
        ):
            plainer_values(trials)
            self.best = replace(
                trials.best, optimized=trials.best.optimized and without_descriptions(trials.best.optimized)
            )
        return True


def _is_near(values: Array, others: Array, is_real: bool) -> bool:
    """An aimed input lies a step or two from the threshold that it was aimed at. `values` are sorted."""
    others = others[np.isfinite(others)].reshape(-1)
    reach = 1e-6 * others if is_real else 1
    return bool((np.searchsorted(values, others + reach, "right") > np.searchsorted(values, others - reach)).any())


def _variant(
    original: Model, feeds: Feeds | None, optimized: Model | None, replaced: set[Secret], turn: int
) -> _Variant:
    rng, keys = np.random.default_rng(turn), {secret.key for secret in replaced if secret.kind == "weight"}
    models = [without_descriptions(m) if _METADATA in replaced else m.copy() for m in (original, optimized) if m]
    held = [weights_of(model) if keys else [] for model in models]
    by_key = [{weight.key: weight for weight in some} for some in held]
    apart = [[w for key, w in own.items() if key not in other] for own, other in zip(by_key, by_key[::-1], strict=True)]
    # What one model has in place of the other's follows from it in a way that only the pass knows.
    related = [weight for some in apart for weight in some] if all(apart) else []
    values, left = _related(related, len(apart[0]), keys, rng)
    for key, weight in (entry for own in by_key for entry in own.items()):
        if key in keys and key not in values and weight not in related:
            values[key] = stand_in(weight.read(), rng)
    for weight in (weight for some in held for weight in some if weight.key in values):
        weight.write(values[weight.key])
    names = [secret.key for secret in sorted(replaced) if secret.kind == "input"]
    if feeds and names:
        feeds = feeds | {name: stand_in(feeds[name], rng, _FACTORS[turn]) for name in names}
    return _Variant(models[0], feeds, models[1] if optimized else None, left)


def _related(
    weights: list[Weight], old: int, keys: set[str], rng: np.random.Generator
) -> tuple[dict[str, Array], tuple[Secret, ...]]:
    """Their stand-ins, and those that stay real. The first `old` are the original's."""
    arrays, secrets = [w.read() for w in weights], tuple(Secret("weight", w.key, w.name) for w in weights)
    may_go = weights and keys.issuperset(w.key for w in weights) and sum(a.size for a in arrays) <= _MOST_REARRANGED
    if not may_go or (found := rearranged(arrays[:old], arrays[old:], rng)) is None:
        return {}, secrets
    return {weight.key: array for weight, array in zip(weights, found[0], strict=True)}, secrets * found[1]
