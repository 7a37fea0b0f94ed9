"""Words why a change is equal, or what kept it from being proved."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from equiv.advice import Flag
from equiv.diff.changes import Change, Diff
from equiv.diff.parameters import moved
from equiv.graph.walk import all_nodes, producers
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.prover.equality import Equality
from equiv.terms.value import Value
from equiv.verdict import Claim

_MAX_NAMED = 3


def why_equal(change: Change, found: Equality, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """`old` and `new` give, by a node's result, what its rule had to say."""
    sides = ((old, change.before), (new, change.after))
    said = [reasons[name] for reasons, nodes in sides for name in producers(all_nodes(nodes)) if name in reasons]
    before, after = (Counter(node.op_type for node in nodes) for nodes in change.core)
    gone, came = (_listed(list(names)) for names in (before - after, after - before))
    if found.claim is Claim.EXACT:
        moves = any(record_of(node).carries for nodes in change.core for node in nodes)
        return ", ".join(sorted(set(said))) or (
            "the same elements, moved another way" if moves else "the same operations"
        )
    if found.ulps:
        right = f"right to {math.ceil(found.ulps)} ULP"
        return f"{gone} folded, weights {right}" if gone and not came else f"algebra, with constants {right}"
    premises = [reason for reason in said if "range" in reason]
    return ", ".join(dict.fromkeys([f"{came} by its definition" if came else "algebra", *premises]))


def why_not(diff: Diff, change: Change, old: Value, new: Value, uncovered: Collection[str]) -> str:
    nodes = [node for side in change.core for node in side]
    before, after = (Counter(map(op, side)) for side in change.core)
    unknown = [op(node) for node in nodes if before[op(node)] != after[op(node)] and not record_of(node).meaning]
    if unknown:
        return f"the prover has no rule for {_listed(list(dict.fromkeys(unknown)))}"
    if beyond := [node for node in change.core[1] if op(node) not in before and node.output[0] in uncovered]:
        remedy = f"; a mask needs a {Flag.RANGE}, such as 1..1" * any(record_of(node).adds_mask for node in beyond)
        return f"the rule for {_listed(list(dict.fromkeys(map(op, beyond))))} does not cover this form{remedy}"
    if old.dtype != new.dtype or old.dims != new.dims:
        return "its old and new results may differ in type or shape"
    if before == after and any(entry.stayed for entry in moved(diff, change)):
        return "a constant or an attribute moved"
    return "the prover's rules do not turn one version into the other"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMED]) + ", ..." * (len(names) > _MAX_NAMED)
