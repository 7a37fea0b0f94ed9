"""Why a call gave no pair, or a pair got no verdict."""

from enum import StrEnum


class Reason(StrEnum):
    MARKED = "the test is marked equiv_skip"
    RAISED = "the call raised an exception"
    NO_MODEL = "the call took no model that equiv can read"
    TOO_LARGE = "the model is larger than --equiv-max-mb"
    NOT_COPIED = "the model could not be copied"
    MEANT = "the call is meant to change what the model takes or gives"
    NO_GRAPH = "the original has no outputs or no opset"
    NOT_RUNNABLE = "the original does not run"
    NO_INPUT = "the original rejected every input that was tried"
    PLACEHOLDER = "the rewrite leaves a placeholder operator"
    NO_KERNEL = "the provider has no kernel for an operator that the rewrite brings in"
    OPEN = "the check was inconclusive"
    BROKE = "equiv itself failed"
