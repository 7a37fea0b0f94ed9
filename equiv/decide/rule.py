"""From the results of a rule's forms to the rule's verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from equiv.decide.grades import State
from equiv.settings import Settings
from equiv.text import counted
from equiv.verdict import Claim, Result, Verdict


def decide_rule(forms: Sequence[Result], lack: str | None, settings: Settings) -> Result:
    """`lack` says why these are not all of the rule's forms. The first form that fails speaks for the rule."""
    states = Counter(_state(form, settings) for form in forms)
    counts = {state.value: states[state] for state in State}
    examples = sum(form.examples for form in forms)
    assumptions = tuple(
        dict.fromkeys(text for form in forms for text in form.assumptions if "share a name" not in text)
    )

    def result(verdict: Verdict, message: str = "", like: Result | None = None, proof: Claim | None = None) -> Result:
        return Result(
            verdict=verdict,
            kind=like.kind if like else None,
            message=message,
            origin=like.origin if like else None,
            mismatch=like.mismatch if like else None,
            input_shapes=like.input_shapes if like else None,
            forms=counts,
            examples=examples,
            proof=proof,
            assumptions=assumptions if proof else (),
        )

    if wrong := next((form for form in forms if form.fails(settings.strict)), None):
        return result(wrong.verdict, wrong.message, wrong)
    if lack or not forms:
        return result(
            Verdict.INCONCLUSIVE, lack or "the rule fired on none of the graphs that were built from its pattern"
        )
    if unsettled := [form for form in forms if _state(form, settings) is State.OPEN]:
        return result(Verdict.INCONCLUSIVE, f"in {counted(len(unsettled), 'form')}, {unsettled[0].message}")
    claims = {form.proof for form in forms}
    proof = None if None in claims else Claim.REAL if Claim.REAL in claims else Claim.EXACT
    if drifting := next((form for form in forms if form.verdict is Verdict.DRIFT), None):
        return result(Verdict.DRIFT, drifting.message, drifting, proof)
    return result(Verdict.EQUIVALENT, proof=proof)


def proved_in_general(claim: Claim, own: Result | None = None) -> Result:
    """Of a form that is a special case of a proved pair. `own` is what its runs gave, if it had any and none failed."""
    if own is None or own.verdict is not Verdict.DRIFT:
        return Result(verdict=Verdict.EQUIVALENT, proof=claim, examples=own.examples if own else 0)
    return own if claim is Claim.EXACT else replace(own, proof=claim)  # a drift contradicts an exact proof


def _state(form: Result, settings: Settings) -> State:
    if form.fails(settings.strict):
        return State.DIFFERENT
    if form.verdict in (Verdict.INCONCLUSIVE, Verdict.SKIPPED):
        return State.OPEN
    return State.PROVED if form.proof else State.TESTED
