"""Finds out what a source takes and gives, before any check. All of it runs the user's code."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from equiv.advice import Flag
from equiv.errors import EquivError, brief
from equiv.graph.model import Model
from equiv.graph.signature import Port, inputs, outputs
from equiv.graph.walk import attribute
from equiv.inputs.domain import Domain, Size
from equiv.inputs.expand import expand, plan
from equiv.inputs.numpy_files import read_npy, read_npz
from equiv.inputs.recipe import Recipe
from equiv.inputs.samples import DAMAGE
from equiv.isolation.steps import step
from equiv.runtime.backend import RuntimeFailure
from equiv.settings import Settings
from equiv.source.arguments import signature_of
from equiv.source.results import leaves_of
from equiv.source.source import Source, is_a_program
from equiv.source.stub import port_like, stub
from equiv.tolerance import Array, Feeds, is_float

_ROOM = 4  # times its size in the example, to which a dimension of a module may grow


def fitted(source: Source, export: Model, domain: Domain, chosen: Sequence[str]) -> Source:
    """With the export's ports. A function may give only some of the outputs, as `predict_proba` does."""
    labels = (
        attribute(node, name)
        for node in export.proto.graph.node
        for name in ("classlabels_int64s", "classlabels_strings")
    )
    texts = [own.decode() if isinstance(own, bytes) else own for own in next(filter(None, labels), [])]
    source = replace(source, inputs=inputs(export.proto), outputs=outputs(export.proto), labels=texts)
    with step("load original"):
        if source.uses_torch:
            from equiv.source.torch_values import require_evaluation_mode

            require_evaluation_mode(source.target)
            return source
    with step("run original"), contextlib.suppress(RuntimeFailure):
        feeds = next(iter(domain.samples), None) or expand(
            replace(plan(Recipe("positive"), domain), tame=True), domain, {}
        )
        given = [np.asarray(leaf.value) for leaf in leaves_of(source.returned(source.values_for(feeds)))]
        kinds = {is_float(value.dtype) for value in given}
        fitting = [
            port for port in source.outputs if (port.name in chosen if chosen else is_float(port.dtype) in kinds)
        ]
        return replace(source, outputs=fitting) if len(fitting) == len(given) < len(source.outputs) else source
    return source


class Outline(NamedTuple):
    """Of a pair of modules."""

    model: Model
    example: Feeds
    sizes: Mapping[str, Size]
    work: float


def outline_of(sources: Sequence[Source], settings: Settings, folder: Path) -> Outline:
    """The ports are those of an exported program, or else those of a sample, with each axis open that can be."""
    with step("load original"):
        if not all(source.uses_torch for source in sources):
            raise EquivError("the second model must be an ONNX model, unless both are PyTorch modules")
        program = next((source.loaded for source in sources if is_a_program(source.loaded)), None)
        example, ports = _declared_by(program) if program else (_first_sample(sources[0], settings), None)
    from torch.utils.flop_counter import FlopCounterMode

    from equiv.source.torch_values import array_of, require_evaluation_mode

    require_evaluation_mode(sources[0].target)
    source = replace(sources[0], inputs=ports or [port_like(*entry) for entry in example.items()])
    with step("run original"):
        try:
            returned = source.returned(source.values_for(example), counter := FlopCounterMode(display=False))
        except RuntimeFailure as failure:
            raise EquivError(f"the original rejects the first sample: {failure}") from None
        leaves = [
            leaf for leaf in leaves_of(returned) if hasattr(leaf.value, "detach") or isinstance(leaf.value, int | float)
        ]
        results = {
            leaf.port: array_of(leaf.value) if hasattr(leaf.value, "detach") else np.asarray(leaf.value)
            for leaf in leaves
        }
        ports = ports or _opened(source, example)
        seen = {
            dim: size for port in ports for dim, size in zip(port.shape or (), example[port.name].shape, strict=True)
        }
        sizes = {dim: _size(source, example, ports, dim, size) for dim, size in seen.items() if isinstance(dim, str)}
    return Outline(stub(ports, results, folder), example, sizes, counter.get_total_flops() / 2)


def _declared_by(program: Any) -> tuple[Feeds, list[Port]]:
    import torch

    from equiv.source.torch_values import array_of, tensors_of

    fakes = {
        node.name: node.meta.get("val")
        for node in program.graph.nodes
        if node.name in program.graph_signature.user_inputs
    }
    fakes = {name: fake for name, fake in fakes.items() if isinstance(fake, torch.Tensor)}
    made_up = (
        torch.ones([getattr(getattr(n, "node", n), "hint", n) or 2 for n in fake.shape], dtype=fake.dtype)
        for fake in fakes.values()
    )
    example = dict(
        zip(
            fakes, map(array_of, tensors_of(program.example_inputs) if program.example_inputs else made_up), strict=True
        )
    )
    shapes = {
        name: [int(text) if (text := str(size)).isdigit() else text for size in fake.shape]
        for name, fake in fakes.items()
    }
    return example, [port_like(name, value, shapes[name]) for name, value in example.items()]


def _first_sample(source: Source, settings: Settings) -> dict[str, Array]:
    given, most = next(iter(settings.inputs), None), settings.max_input_mb * 1e6
    if isinstance(given, Mapping):
        return {name: np.asarray(value) for name, value in given.items()}
    if given is None or given.suffix.lower() not in (".npz", ".npy"):
        raise EquivError(
            f"two modules declare no inputs; give an example with {Flag.INPUTS}, by the names of forward's parameters"
        )
    try:
        first = next(iter(signature_of(source.target).parameters), "input")
        return dict(read_npz(given, most)) if given.suffix.lower() == ".npz" else {first: read_npy(given, most)}
    except DAMAGE as error:
        raise EquivError(f"{Flag.INPUTS} {given}: cannot read it: {brief(error)}") from None


def _opened(source: Source, example: Feeds) -> list[Port]:
    """An axis is open if the original takes another size there, along with the like axes of the other inputs."""
    shapes: dict[str, list[int | str]] = {name: list(value.shape) for name, value in example.items()}
    for name, axis, size in [(name, *entry) for name, value in example.items() for entry in enumerate(value.shape)]:
        alike = [other for other in example if shapes[other][axis : axis + 1] == [size]]
        for group in ([name], alike) if name in alike else ():
            resized = {other: _resized(example[other], axis, 2 * size) for other in group}
            # An axis of 1 may only broadcast, so it never opens alone.
            if (size > 1 or group == alike) and _takes(source, example | resized):
                for other in group:
                    shapes[other][axis] = f"{name}[{axis}]"
                break
    return [port_like(name, value, shapes[name]) for name, value in example.items()]


def _size(source: Source, example: Feeds, ports: Sequence[Port], dim: str, seen: int) -> Size:
    def takes(size: int) -> bool:
        axes = ((port.name, axis) for port in ports for axis, own in enumerate(port.shape or ()) if own == dim)
        feeds = dict(example)
        for name, axis in axes:
            feeds[name] = _resized(feeds[name], axis, size)
        return _takes(source, feeds)

    low = next((size for size in (1, 2, 4, 8, 16, 32, 64) if size < seen and takes(size)), seen)
    step = 1 if takes(low + 1) else low
    return Size(
        low=low, step=step, usual=max(seen, low + 3 * step), utmost=_ROOM * max(seen, 4), reason="the original takes it"
    )


def _resized(value: Array, axis: int, size: int) -> Array:
    return np.take(value, np.arange(size), axis, mode="wrap") if value.shape[axis] else value


def _takes(source: Source, feeds: Feeds) -> bool:
    try:
        source.returned(source.values_for(feeds))
    except RuntimeFailure:
        return False
    return True
