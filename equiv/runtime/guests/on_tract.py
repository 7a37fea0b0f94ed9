"""tract."""

from typing import Any

import tract

VERSION = f"tract {tract.version()}"


def load(file: str) -> Any:
    model = tract.onnx().load(file)
    names = [model.input_name(at) for at in range(model.input_count())]
    runnable = model.into_model().into_runnable()

    def run(feeds: dict[str, Any]) -> list[Any]:
        return [tensor.to_numpy() for tensor in runnable.run([feeds[name] for name in names])]

    return run
