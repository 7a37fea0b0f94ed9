"""The input domain in words."""

from collections.abc import Iterator

from equiv.advice import Flag
from equiv.engine.subject import Subject
from equiv.graph.signature import inputs, outputs
from equiv.graph.walk import all_nodes, opset
from equiv.ops.call import op
from equiv.ops.demands import Role
from equiv.runtime.randomness import random_nodes
from equiv.text import counted


def inspection(subject: Subject) -> Iterator[str]:
    model, domain = subject.model, subject.domain
    proto = model.proto
    nodes = counted(sum(1 for _ in all_nodes(proto.graph.node)), "node")
    yield f"{subject.name}: IR {proto.ir_version}, opset {opset(proto)}, {nodes}, {model.size() / 1e6:,.1f} MB"
    yield from ("", "Inputs" if domain.ports else "It takes no input.")
    for port in domain.ports:
        values = domain.values[port.name]
        yield f"  {port.name}: {port}" + (", has a default" if port.has_default else "")
        yield f"      {values}" + (f"  ({values.reason})" if values.role is not Role.FREE else "")
    if domain.sizes:
        yield from ("", "Dimensions")
    for name, size in domain.sizes.items():
        tried = f", tried up to {size.utmost}" if size.free and size.utmost != size.high else ""
        yield f"  {name}: {size}{tried}  ({size.reason})"
        if size.is_state:
            yield "      it is the length of a cache, so 0 is an ordinary size"
        if size.is_step:
            yield "      a cache grows by it, so it is tried as a long prompt and as a single token"
        if size.also_one:
            yield "      smaller sizes run only by accidental broadcasting, so they are rarely tried"
    for sizes, reason in domain.alternatives:
        yield f"  {' or '.join(f'{name} = {size}' for name, size in sizes.items())}  ({reason})"
    if domain.feedbacks:
        yield from ("", "State", *(f"  {output} feeds {name}  ({reason})" for output, name, reason in domain.feedbacks))
    yield from ("", "Outputs", *(f"  {port.name}: {port}" for port in outputs(proto)))
    notes = list(_notes(subject))
    yield from ("", "Notes", *(f"  {note}" for note in notes)) if notes else ()


def _notes(subject: Subject) -> Iterator[str]:
    model = subject.model
    if subject.domain.unsolved:
        yield f"no sizes were found at which {subject.domain.unsolved}; runs will probe for some, or set {Flag.DIM}"
    if operators := [op(node) for node in random_nodes(model)]:
        kinds = ", ".join(sorted(set(operators)))
        yield f"{counted(len(operators), 'random node')} ({kinds}): both graphs get the same draws"
    if model.data_files:
        yield f"external data: {', '.join(file.name for file in model.data_files[:3])}"
    if listed := len(model.proto.graph.input) - len(inputs(model.proto)):
        yield f"{counted(listed, 'initializer')} listed as inputs: before IR 4 they are constants"
    if subject.domain.samples:
        yield f"{counted(len(subject.domain.samples), 'sample')} will run first" + ", and then be mutated" * (
            not subject.settings.samples_only
        )
        yield from subject.domain.sample_notes
