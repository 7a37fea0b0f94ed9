"""Learns from the inputs that the original rejects, where the analysis of its graph fell short."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from equiv.advice import Flag
from equiv.inputs.dimensions import STEP_KINDS
from equiv.inputs.domain import Domain, completed
from equiv.inputs.expand import Example, expand, fits_in_memory
from equiv.inputs.fill import STRAYING_KINDS
from equiv.ops.demands import Role
from equiv.oracle.gaps import Leaves
from equiv.runtime.backend import RuntimeFailure
from equiv.text import counted
from equiv.tolerance import Feeds

# Sizes that models are built for, the cheapest first.
_LADDER = (1, 2, 3, 4, 8, 16, 6, 12, 32, 64, 128, 224, 256)
_EXPECTED_TO_FAIL = ("empty", "broadcast", "limit")
_EXPLORE = 0.1  # the share of examples that keep what has been blamed, in case the blame was wrong
_MAX_ACCEPTED = 64  # points, which is variety enough for stand-ins
_VALUES = "(values)"


class Rejections:
    def __init__(self, domain: Domain, weight_sizes: tuple[int, ...]) -> None:
        self._domain, self._weight_sizes = domain, weight_sizes
        self._accepted: list[Mapping[str, int]] = []
        self._tried: Counter[str] = Counter()
        self._blamed: Counter[str] = Counter()
        self._climbed = False
        self._has_roles = any(values.role is not Role.FREE for values in domain.values.values())
        self.complaints: Counter[str] = Counter()
        self.last_complaint = ""

    @property
    def has_no_foothold(self) -> bool:
        """Whether every generated input, and every stand-in for one, has been rejected."""
        return self._climbed and not self._accepted

    @property
    def avoided(self) -> list[str]:
        """The dimensions that were so often to blame that most inputs now keep to known sizes; or the values."""
        return [name for name, count in self._blamed.items() if count > 1 and 3 * count > self._tried[name]]

    def variants(self, example: Example) -> Iterator[Example]:
        """The example, then stand-ins for as long as each is rejected."""
        # A stand-in would miss what these are aimed at.
        if example.sample is not None or example.aims or example.recipe.sizes in ("limit", *STEP_KINDS):
            yield example
            yield replace(example, tame=True)
            return
        if not self._accepted:
            yield from self._first_foothold(example)
            return
        rng = np.random.default_rng([example.recipe.seed, 2])
        known = self._accepted[rng.integers(len(self._accepted))]
        if rng.random() > _EXPLORE and (wary := self.avoided):
            example = self._amended(example, wary, known)
        novel = [name for name, size in example.point.items() if all(size != p.get(name) for p in self._accepted)]
        self._tried.update(novel if example.tame else [*novel, _VALUES])
        yield example
        if example.recipe.sizes in _EXPECTED_TO_FAIL or (self._has_roles and example.recipe.values in STRAYING_KINDS):
            return
        suspects = [[name] for name in novel[:3]] + [list(example.point.keys() | known.keys()), [_VALUES]]
        for names in sorted(suspects, key=lambda names: -min(self._blamed[name] for name in names or [""])):
            if (amended := self._amended(example, names, known)) != example:
                # The caller comes back only if this is rejected too, in which case the blame is taken back.
                self._blamed.update(names)
                yield amended
                self._blamed.subtract(names)

    def first_accepted(self, example: Example, run: Callable[[Feeds], Leaves]) -> tuple[Feeds, Leaves] | None:
        """The input of the example, or of a stand-in, with what `run` made of it."""
        for variant in self.variants(example):
            try:
                outputs = run(feeds := expand(variant, self._domain, {}))
            except RuntimeFailure as failure:
                self.reject(str(failure))
                continue
            self.accept(variant)
            return feeds, outputs
        return None

    def accept(self, example: Example) -> None:
        usual = example.recipe.sizes not in _EXPECTED_TO_FAIL and example.sample is None
        if usual and example.point not in self._accepted and len(self._accepted) < _MAX_ACCEPTED:
            self._accepted.append(example.point)

    def reject(self, complaint: str) -> None:
        self.last_complaint = complaint
        self.complaints[self._like(complaint)] += 1

    def _like(self, complaint: str) -> str:
        """The first complaint that differs from this one only in its numbers."""
        pattern = re.sub(r"-?\d+", "", complaint)
        return next((seen for seen in self.complaints if re.sub(r"-?\d+", "", seen) == pattern), complaint)

    def advice(self) -> str:
        complaint, count = self.complaints.most_common(1)[0]
        about_values = re.search(r"(?i)indices|index|out of (data )?bounds|range|zero|died", complaint)
        is_about_sizes = self._domain.sizes and not about_values
        flag = Flag.DIM.set_to("NAME=N") if is_about_sizes else Flag.RANGE.set_to("INPUT=LO..HI")
        remedy = f"set {flag}, or give samples with {Flag.INPUTS}"
        return f"the original rejected {counted(count, 'input')} with: {complaint.rstrip('.')}; {remedy}"

    def _amended(self, example: Example, names: list[str], known: Mapping[str, int]) -> Example:
        if names == [_VALUES]:  # the sizes stay, even those that break a tie to broadcast
            return replace(example, tame=True)
        point = {name: size for name, size in example.point.items() if name not in names}
        point |= {name: known[name] for name in known if name in names}
        return replace(
            example,
            point=self._domain.settled(completed(point, self._domain.sizes)),
            tame=example.tame or _VALUES in names,
        )

    def _first_foothold(self, example: Example) -> Iterator[Example]:
        yield example
        self._blamed[_VALUES] += 2
        yield replace(example, tame=True)
        self._blamed[_VALUES] -= 2
        if self._climbed:
            return
        self._climbed = True
        for point in self._ladder(example):
            if fits_in_memory(self._domain, point):
                moved = {name: 2 for name in point if point[name] != example.point.get(name)}
                self._blamed.update(moved)
                yield replace(example, point=point, tame=True)
                self._blamed.subtract(moved)

    def _ladder(self, example: Example) -> Iterator[dict[str, int]]:
        sizes = self._domain.sizes
        free = [name for name, size in sizes.items() if size.free and not size.pinned]
        named = [int(number) for number in re.findall(r"\b\d{1,5}\b", self.last_complaint) if int(number) > 1]
        rankless = [port.name for port in self._domain.ports if port.shape is None]
        declared = {name: size for name, size in example.point.items() if name in sizes}
        for value in dict.fromkeys([*named[-4:], *self._weight_sizes]):
            for name in free[-6:]:
                yield completed({**example.point, name: sizes[name].nearest(value)}, sizes)
        for value in dict.fromkeys([*self._weight_sizes, *_LADDER]):
            everywhere = completed(declared | {name: sizes[name].nearest(value) for name in free}, sizes)
            for rank in (2, 1, 3, 4, 5) if rankless else (0,):
                if value**rank <= 2**22:
                    yield everywhere | {f"{name}[{axis}]": value for name in rankless for axis in range(rank)}
            if len(free) > 1 and not rankless:  # the first is usually the batch
                yield completed(everywhere | {free[0]: sizes[free[0]].low}, sizes)
