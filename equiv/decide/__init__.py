"""All the policy, as three pure functions: for an observation, for a change, and for the pair.

Other packages ask them, and read the answers. None can name a severity or a state.
"""

from equiv.decide.change import Standing, groups_of, judge_change, tally
from equiv.decide.observation import Finding, is_wiped_out, judge, worst_of
from equiv.decide.pair import Outcome, decide, findings_in, is_fit_to_keep

__all__ = [
    "Finding",
    "Outcome",
    "Standing",
    "decide",
    "findings_in",
    "groups_of",
    "is_fit_to_keep",
    "is_wiped_out",
    "judge",
    "judge_change",
    "tally",
    "worst_of",
]
