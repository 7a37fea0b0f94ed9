"""Asks the ONNX checker about a model."""

import re
import secrets

import onnx

from equiv.errors import brief
from equiv.graph.model import Model
from equiv.isolation.steps import step

_UNKNOWN_OPERATOR = re.compile("No Op registered for|No schema registered for")


def checker_complaint(model: Model, role: str) -> str | None:
    """Why the full checker refuses the model. An operator that it does not know is the runtime's to judge."""
    # The checker finds weights only beside a file.
    file = model.folder / f"{secrets.token_hex(8)}.onnx"
    has_weights = bool(model.weight_bytes)
    try:
        if has_weights:
            file.write_bytes(model.proto.SerializeToString())
        with step(f"check {role}"):
            onnx.checker.check_model(file if has_weights else model.proto, full_check=True)
    except Exception as error:
        return None if _UNKNOWN_OPERATOR.search(str(error)) else brief(error)
    finally:
        if has_weights:
            file.unlink(missing_ok=True)
    return None
