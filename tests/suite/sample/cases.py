"""A suite for `pytest --equiv` to run. Without the flag, all of it passes but what says otherwise."""

import logging
import sys
import unittest

import numpy as np
import onnx
import onnx_ir as ir
import onnxoptimizer
import pytest
from onnx_ir.passes import common
from project import (
    Tool,
    drop_relu,
    drop_relu_and_raise,
    drop_relu_in_a_file,
    drop_relu_into,
    drop_relu_to_bytes,
    padded_pool,
    parsed,
    relu,
    there_and_back,
    twice,
    with_fresh_weights,
)


class Retype(ir.passes.InPlacePass):
    """Makes another operator of each Relu."""

    def __init__(self, op_type, domain=""):
        self.op_type, self.domain = op_type, domain

    def call(self, model):
        model.opset_imports.setdefault(self.domain, 1)
        for node in model.graph:
            if node.op_type == "Relu":
                node.op_type, node.domain = self.op_type, self.domain
        return ir.passes.PassResult(model, True)


def test_wrong_in_a_real_tool():
    assert len(onnxoptimizer.optimize(padded_pool(), ["fuse_pad_into_pool"]).graph.node) == 1


def test_wrong_with_the_same_pair():
    onnxoptimizer.optimize(padded_pool(), passes=["fuse_pad_into_pool"])


def test_wrong_in_place():
    model = ir.from_proto(relu())
    assert Retype("Identity")(model).model is model


def test_wrong_by_a_method():
    assert Tool.run(relu())[1] == "done"


def test_wrong_as_bytes_in_a_dict():
    drop_relu_to_bytes(relu())


def test_wrong_in_a_second_argument():
    drop_relu_into(relu(), onnx.ModelProto())


def test_wrong_in_a_file(tmp_path):
    file = str(tmp_path / "model.onnx")
    onnx.save(with_fresh_weights(), file, save_as_external_data=True, location="weights.data")
    drop_relu_in_a_file(file, file)
    (tmp_path / "weights.data").unlink()


def test_wrong_by_an_operator_of_a_later_opset():
    Retype("Gelu")(ir.from_proto(relu()))


def test_wrong_in_a_folder_that_is_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drop_relu(relu("gone"))
    tmp_path.rmdir()


def test_wrong_before_a_skip():
    drop_relu(relu())
    pytest.skip("too late")


def test_wrong_and_failing_anyway():
    drop_relu(relu())
    raise KeyError("its own failure")


@pytest.mark.xfail
def test_expected_to_fail():
    drop_relu(relu())


@pytest.fixture
def rewritten():
    drop_relu(relu())


def test_wrong_in_a_fixture(rewritten):
    pass


@pytest.fixture(scope="module")
def shared():
    drop_relu(relu())


@pytest.mark.equiv_skip
def test_marked_with_a_shared_fixture(shared):
    drop_relu(relu())


@pytest.mark.parametrize("turn", [1, 2])
def test_wrong_in_a_shared_fixture(shared, turn):
    pass


@pytest.fixture
def rewrites_afterwards():
    yield
    drop_relu(relu())


def test_wrong_in_a_teardown(rewrites_afterwards):
    pass


class TestSetUp(unittest.TestCase):
    def setUp(self):
        drop_relu(relu())

    def test_wrong_in_set_up(self):
        pass


class TestSetUpClass(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        drop_relu(relu())

    def test_wrong_in_set_up_class(self):
        pass


class TestSubtests(unittest.TestCase):
    def test_wrong_in_a_subtest(self):
        for model in (relu(), twice()):
            with self.subTest():
                drop_relu(model)


def test_right():
    onnxoptimizer.optimize(parsed("g (float[4] x) => (float[4] y) { t = Identity(x)  y = Abs(t) }"))


def test_right_in_the_converter():
    assert onnx.version_converter.convert_version(relu(), 19).opset_import[0].version == 19


def test_right_as_a_whole():
    there_and_back(relu())


def test_raising():
    with pytest.raises(ValueError, match="half done"):
        drop_relu_and_raise(relu())


def test_meant_to_rename():
    onnxoptimizer.optimize(relu(), ["rename_input_output"])


def test_placeholder():
    Retype("Relu", "my.domain")(ir.from_proto(relu()))


def test_wrong_by_way_of_a_placeholder():
    model = ir.from_proto(relu("chain"))
    Retype("Relu", "my.domain")(model)
    Retype("Abs")(model)


def test_no_opset():
    model = relu()
    del model.opset_import[:]
    drop_relu(model)


def test_not_runnable():
    drop_relu(parsed("g (float[4] x) => (float[4] y) { r = Relu(x)  y = Unheard(r) }"))


def test_lazy_tensor():
    model, calls = ir.from_proto(relu()), []
    lazy = ir.LazyTensor(lambda: calls.append(1), ir.DataType.FLOAT, ir.Shape([1]), name="w")
    model.graph.register_initializer(ir.Value(name="w", const_value=lazy))
    common.TopologicalSortPass()(model)
    assert not calls


def test_it_sees_nothing(caplog):
    model, tensor = ir.from_proto(relu()), ir.tensor(np.ones(1), name="its own name")
    model.graph.register_initializer(ir.Value(name="w", const_value=tensor))
    model.graph.initializers["hollow"] = ir.Value(name="hollow")
    with caplog.at_level(logging.DEBUG, "onnx_ir.serde"):
        common.TopologicalSortPass()(model)
    assert (tensor.name, caplog.records) == ("its own name", [])
    assert onnxoptimizer.optimize.__name__ == "optimize"
    assert "equiv" not in type(onnxoptimizer.__loader__).__module__
    assert not {"onnxruntime", "onnxscript", "onnxslim", "onnxsim"} & set(sys.modules)
