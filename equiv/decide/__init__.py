"""All the policy, as pure functions: for an observation, for a change, for the pair, and for a rule.

Other packages ask them, and read the answers. None can name a severity or a state.
"""

from equiv.decide.change import Standing, groups_of, judge_change, tally
from equiv.decide.observation import DOES_NOT_COUNT, Finding, is_wiped_out, judge, worst_of
from equiv.decide.pair import Outcome, decide, findings_in, is_fit_to_keep
from equiv.decide.rule import decide_rule, proved_in_general

__all__ = [
    "DOES_NOT_COUNT",
    "Finding",
    "Outcome",
    "Standing",
    "decide",
    "decide_rule",
    "findings_in",
    "groups_of",
    "is_fit_to_keep",
    "is_wiped_out",
    "judge",
    "judge_change",
    "proved_in_general",
    "tally",
    "worst_of",
]
