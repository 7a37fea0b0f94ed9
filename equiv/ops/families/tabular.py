"""The operators of ai.onnx.ml that scikit-learn and the tree libraries export."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from equiv.ops.call import Call
from equiv.ops.record import define, unchanged
from equiv.tolerance import Array


def _machine_learning(names: str, **traits: Any) -> None:
    define(" ".join(f"ai.onnx.ml.{name}" for name in names.split()), **traits)


def _unscaled(call: Call, slot: int, wanted: Array) -> Array:
    scale, offset = (np.resize(call.get(name), wanted.shape) for name in ("scale", "offset"))
    return np.asarray(wanted / scale + offset)


def _routes_missing_values(call: Call) -> bool:
    tracks = call.get("nodes_missing_value_tracks_true", ())
    return bool(np.any(numpy_helper.to_array(tracks) if isinstance(tracks, TensorProto) else tracks))


_machine_learning("Scaler", inverse=_unscaled)
_machine_learning(
    "Imputer",
    selective=True,
    inverse=unchanged,
    handles_nan=lambda call: math.isnan(call.get("replaced_value_float", 0)),
)
_machine_learning("Binarizer", selective=True, steps=True)
_machine_learning(
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
    selective=True,
    steps=True,
    handles_nan=_routes_missing_values,
)
_machine_learning("LinearClassifier SVMClassifier", selective=True, steps=True)
