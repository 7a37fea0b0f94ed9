"""Python that builds a model, with no file. ONNX text loses things, so each spelling is read back and compared."""

import base64
import contextlib
import re
import textwrap
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, numpy_helper

from equiv.diagnose.literals import TooLong, array_literal, numbers, string_literal
from equiv.graph.model import Model, make_external
from equiv.graph.walk import all_graphs, all_nodes, all_tensors
from equiv.optimizers.snippet import WIDTH

# Characters. Two graphs, an input and the rest of a report then fit in a GitHub issue, which holds 65,536.
MOST_INLINE = 16_000
AS_TEXT = "model = onnx.parser.parse_model("
_MOST_BYTES = 4e6  # even weights that repeat one value are not worth reading beyond this
_MOST_IN_THE_TEXT = 32  # elements of a weight; more would bury the graph
_DECIMAL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)
# Of other types the text has the bits, which nobody can read.
_LEGIBLE_TYPES = frozenset("float32 float64 bool object int8 int16 int32 int64 uint8 uint16 uint32 uint64".split())  # noqa: SIM905
_DESCRIPTIONS = ("doc_string", "metadata_props", "producer_name", "producer_version", "model_version", "denotation")
_STRING_OR_SPACE = re.compile(r'"(?:\\.|[^"\\])*"|(?<=,) ?', re.DOTALL)


def spellings(model: Model) -> Iterator[str]:
    """Statements that assign it to `model`: the most readable first, and the most faithful last.

    A fault can hang on what the first leaves out, such as a node's name, or whether a weight is stored as raw bytes.
    """
    if model.size() > _MOST_BYTES:
        return
    proto = model.whole()
    for is_plain in (True, False):
        with contextlib.suppress(Exception):  # the printer and the parser refuse many things, each in its own way
            code = _as_text(_without_names(proto) if is_plain else proto, keeps_storage=not is_plain)
            if len(code) > MOST_INLINE or not _gives(code, proto):
                continue
            yield code
    encoded = base64.b64encode(proto.SerializeToString()).decode()
    if len(encoded) <= MOST_INLINE:
        lines = "\n".join(textwrap.wrap(encoded, WIDTH))
        yield f'model = onnx.load_from_string(base64.b64decode("""\n{lines}\n"""))'


def _without_names(proto: ModelProto) -> ModelProto:
    plain = ModelProto.FromString(proto.SerializeToString())
    for nodes in (plain.graph.node, *(function.node for function in plain.functions)):
        for node in all_nodes(nodes):
            node.ClearField("name")
    for part in _parts(plain):
        for name in _DESCRIPTIONS:
            if name in part.DESCRIPTOR.fields_by_name:
                part.ClearField(name)
    return plain


def _as_text(proto: ModelProto, keeps_storage: bool) -> str:
    proto = ModelProto.FromString(proto.SerializeToString())
    appended = []
    for at, tensor in reversed(list(enumerate(proto.graph.initializer))):
        array = numpy_helper.to_array(tensor)
        if (keeps_storage and tensor.raw_data) or not _is_legible(array):
            weight = f"onnx.numpy_helper.from_array({array_literal(array)}, {string_literal(tensor.name)})"
            appended.append(f"model.graph.initializer.append({weight})")
            del proto.graph.initializer[at]
    lines = (line.encode("unicode_escape").decode() for line in _exact_text(proto).split("\n"))
    text = "\n".join(lines).replace('"""', r"\"\"\"")
    return "\n".join([f'{AS_TEXT}"""\n{text}\n""")', *reversed(appended)])


def _is_legible(array: Any) -> bool:
    if array.size > _MOST_IN_THE_TEXT or array.dtype.name not in _LEGIBLE_TYPES:
        return False
    if array.dtype.kind != "f":
        return True
    is_subnormal = (array != 0) & (abs(array) < np.finfo(array.dtype).tiny)  # which the parser may refuse
    return not is_subnormal.any() and numbers(array.reshape(-1)) is not None


def _exact_text(proto: ModelProto) -> str:
    """Consumes `proto`. The printer rounds a tensor to six digits, so it prints a mark that the digits replace."""
    digits = {}
    for tensor in (tensor for tensor in all_tensors(proto) if tensor.data_type in _DECIMAL_TYPES):
        texts = numbers(numpy_helper.to_array(tensor).reshape(-1))
        if texts is None:
            raise TooLong
        mark = uuid.uuid4().hex
        digits[mark] = "{" + ", ".join(texts) + "}"
        make_external(tensor, mark, 0, 0)
    text = onnx.printer.to_text(proto)
    text = re.sub(r'\["location": "(\w{32})"[^\]]*\]', lambda found: digits.get(found[1], found[0]), text)
    return "\n".join(line for long in compact(text).split("\n") for line in _broken(long.rstrip()) if line)


def compact(text: str) -> str:
    """ONNX text with each header on one line."""

    def joined(header: re.Match[str]) -> str:
        return "<" + " ".join(line.strip() for line in header[1].split("\n")) + ">"

    return re.sub(r"^<\n(.*?)\n>$", joined, text, flags=re.DOTALL | re.MULTILINE).replace(" =  {", " = {")


def _broken(line: str) -> Iterator[str]:
    """At commas outside of strings."""
    start = last = 0
    breaks = [found.end() for found in _STRING_OR_SPACE.finditer(line) if not found[0].startswith('"')]
    for end in [*breaks, len(line)]:
        if end - start > WIDTH - 6 and last > start:
            yield ("      " if start else "") + line[start:last].rstrip()
            start = last
        last = end
    yield ("      " if start else "") + line[start:]


def _gives(code: str, proto: ModelProto) -> bool:
    names: dict[str, Any] = {"np": np, "onnx": onnx}
    exec(code, names)
    return _meaning(names["model"]) == _meaning(proto)


def _meaning(proto: ModelProto) -> bytes:
    """The same for two models that differ only in descriptions, in names that nothing refers to, or in storage."""
    proto = _without_names(proto)
    for tensor in all_tensors(proto):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    for graph in all_graphs(proto.graph):
        graph.initializer.sort(key=lambda tensor: tensor.name)
    for part in _parts(proto):
        if isinstance(part, onnx.AttributeProto) and part.HasField("t"):
            part.t.ClearField("name")
        for field, value in part.ListFields():
            if isinstance(value, str) and not value and not field.containing_oneof:
                part.ClearField(field.name)
    return proto.SerializeToString(deterministic=True)


def _parts(message: Message) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part)
