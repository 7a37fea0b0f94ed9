"""Pairs made from ONNX's backend node tests, for each operator that ONNX Runtime runs."""

import warnings
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from damage import copied, plain_run, plainly_differ, with_an_attribute_altered
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

CASES_PER_OPERATOR = 2


class Check(NamedTuple):
    name: str
    original: onnx.ModelProto
    optimized: onnx.ModelProto
    is_faulty: bool

    def falls_short(self, result):
        return result.verdict not in (("different",) if self.is_faulty else ("equivalent", "drift"))


@cache
def checks():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = {case.name: case for case in collect_testcases()}
    found, taken = [], Counter()
    for name, case in sorted(cases.items(), key=lambda item: ("expanded" in item[0], len(item[0]), item[0])):
        operator = case.model.graph.node[-1].op_type
        if taken[operator] >= CASES_PER_OPERATOR or "expanded" in name:
            continue
        feeds = {
            value.name: _fed(data) for value, data in zip(case.model.graph.input, case.data_sets[0][0], strict=True)
        }
        if (model := _runnable(case.model, feeds)) is None:
            continue
        taken[operator] += 1
        outputs = plain_run(model, feeds)
        twin = cases.get(f"{name}_expanded")
        right = {"identity": _ending_in(model, "Identity"), "expanded": twin and _runnable(twin.model, feeds)}
        wrong = {"element": _with_an_output_altered(model, outputs), "attribute": with_an_attribute_altered(model)}
        for kind, other in right.items():
            if other and plain_run(other, feeds) is not None:
                found.append(Check(f"{name[5:]}:{kind}", model, other, False))
        for kind, others in wrong.items():
            confirmed = (other for other in others if plainly_differ(outputs, plain_run(other, feeds)))
            if not plainly_differ(outputs, plain_run(model, feeds)) and (other := next(confirmed, None)):
                found.append(Check(f"{name[5:]}:{kind}", model, other, True))
    return found


def _fed(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if np.isscalar(data) else data


def _runnable(model, feeds):
    """At the newest opset that ONNX Runtime runs it in, since it lags behind ONNX."""
    model = copied(model)
    model.ir_version = min(model.ir_version, 11)
    for _ in range(16):
        if plain_run(model, feeds) is not None:
            return model
        for entry in model.opset_import:
            entry.version -= not entry.domain
    return None


def _ending_in(model, operator, *constants):
    model = copied(model)
    name = model.graph.output[0].name
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"{name}_inner" if other == name else other for other in names]
    model.graph.node.extend(
        helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(c)) for c in constants
    )
    model.graph.node.append(helper.make_node(operator, [f"{name}_inner", *["k"] * len(constants)], [name]))
    if all(entry.domain for entry in model.opset_import):
        model.opset_import.add(version=17)
    return model


def _with_an_output_altered(model, outputs):
    output = outputs.get("0")
    if output is not None and output.size and output.dtype.kind in "biuf":
        step = np.zeros_like(output)
        step.flat[output.size // 2] = 1 + (
            output.dtype.kind == "f" and np.abs(output[np.isfinite(output)]).max(initial=0)
        )
        yield _ending_in(model, "Xor" if output.dtype == bool else "Add", step)
