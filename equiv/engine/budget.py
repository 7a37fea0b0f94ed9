"""Shares the memory out among weights, workers and runs."""

from dataclasses import dataclass
from typing import Self

import psutil

from equiv.advice import Flag
from equiv.errors import EquivError
from equiv.graph.model import PROTOBUF_LIMIT, Model
from equiv.inputs.domain import Domain
from equiv.runtime.packing import packed_bytes
from equiv.settings import Settings

_PROCESS_BYTES = 150e6  # Python, with ONNX and the runtime
_COPIES = 8  # of a model, at the peak of a pass that takes it whole
_SESSIONS = 2  # that a worker keeps open, one for each graph
# Mapped weights can be paged out, so even where they fill the default budget, runs get this share of it.
_LEAST_SHARE = 0.25


@dataclass(frozen=True)
class Budget:
    total: float
    model: float
    packed: float  # of the weights, which each session copies
    is_chosen: bool

    @classmethod
    def of(cls, model: Model, settings: Settings) -> Self:
        chosen = settings.max_memory and settings.max_memory * 1e9
        return cls(chosen or psutil.virtual_memory().available / 2, model.size(), packed_bytes(model), bool(chosen))

    @property
    def for_a_run(self) -> float:
        return max(self.total - self._fixed(1), 0 if self.is_chosen else _LEAST_SHARE * self.total)

    def require_room(self, domain: Domain) -> None:
        if self.is_chosen and domain.least_bytes > self.for_a_run - 1:
            least = (self._fixed(1) + domain.least_bytes) / 1e9
            raise EquivError(f"its weights and its smallest run take about {least:.2g} GB; raise {Flag.MAX_MEMORY}")

    def workers(self, domain: Domain, most: int) -> int:
        """How many can apply a pass, or compare, at once."""
        each = max(domain.most_bytes, self.model * (_COPIES if self.model < PROTOBUF_LIMIT else 1))
        return next((count for count in range(most, 1, -1) if self._fixed(count) + count * each <= self.total), 1)

    def _fixed(self, workers: int) -> float:
        return self.model + _PROCESS_BYTES + workers * (_PROCESS_BYTES + _SESSIONS * self.packed)
