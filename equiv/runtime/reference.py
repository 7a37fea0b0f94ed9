"""ONNX's reference evaluator as a backend."""

import warnings
from typing import Any

import numpy as np

from equiv.graph.model import Model
from equiv.runtime.backend import Backend
from equiv.tolerance import Feeds


class Reference(Backend):
    def __init__(self, model: Model) -> None:
        from onnx.reference import ReferenceEvaluator

        super().__init__(model)
        self._evaluator = ReferenceEvaluator(model.whole())

    def run(self, feeds: Feeds) -> list[Any]:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return [np.asarray(value) if np.isscalar(value) else value for value in self._evaluator.run(None, feeds)]
