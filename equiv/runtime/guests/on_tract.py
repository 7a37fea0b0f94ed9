"""tract."""

from typing import Any

import tract

VERSION = f"tract {tract.version()}"


def load(file: str) -> Any:
    model = tract.onnx().load(file)
    names = [model.input_name(at) for at in range(model.input_count())]
    runnable = model.into_model().into_runnable()

    def run(feeds: dict[str, Any]) -> list[Any]:
        return [as_array(tensor) for tensor in runnable.run([feeds[name] for name in names])]

    return run


def as_array(tensor: Any) -> Any:
    try:
        return tensor.to_numpy()
    except tract.TractError:  # sizes have a type of their own
        return tensor.convert_to(tract.DatumType.I64).to_numpy()
