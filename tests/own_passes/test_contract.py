"""What holds for every pass in the package: its form, its cost, and what it reads."""

import importlib
import inspect
import pkgutil

import equiv.passes
import numpy as np
import onnx_ir as ir
import pytest

NAMES = [module.name for module in pkgutil.iter_modules(equiv.passes.__path__) if not module.name.startswith("_")]
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'


def load(name):
    module = importlib.import_module(f"equiv.passes.{name}")
    [pass_class] = [c for _, c in inspect.getmembers(module, inspect.isclass) if issubclass(c, ir.passes.InPlacePass)]
    return module, pass_class()


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_has_a_summary_and_a_picture(name):
    summary, _, rest = load(name)[0].__doc__.partition("\n\n")
    assert summary.endswith(".") and "\n" not in summary
    assert "->" in rest


def test_no_name_shadows_one_of_onnxoptimizer():
    assert not set(NAMES) & set(pytest.importorskip("onnxoptimizer").get_available_passes())


@pytest.mark.parametrize("name", NAMES)
def test_large_weights_that_no_rewrite_needs_stay_unread(name):
    model = ir.from_onnx_text(f"""{HEADER}
    g (float[1,100,100] x) => (float[1,100,100] y) <float[1] w = {{0}}, float s = {{1}}> {{
        copy = Identity(w)
        a = Add(x, copy)
        b = MatMul(a, w)
        c = Relu(b)
        y = Clip(c, s)
    }}""")
    weight = model.graph.initializers["w"]
    weight.shape = ir.Shape([100, 100])
    weight.const_value = ir.ExternalTensor("absent", 0, 40_000, ir.DataType.FLOAT, shape=weight.shape, name="w")
    assert not load(name)[1](model).modified


CHAINS = {
    "eliminate_nop_relu": ("{o} = Relu({i})", 1),
    "eliminate_nop_clip": ("k{o} = Identity(one)  {o} = Clip({i}, zero, k{o})", 2),
    "merge_transposes": ("{o} = Transpose<perm = [1, 2, 0]>({i})", 1),
    "fold_batchnorm_into_conv": ("{o} = BatchNormalization({i}, v, v, v, v)", 0),
    "eliminate_redundant_requantize": ("q{o} = QuantizeLinear({i}, one)  {o} = DequantizeLinear(q{o}, one)", 2),
    "fold_pad_into_maxpool": ("p{o} = Pad({i}, pads, low)  {o} = MaxPool<kernel_shape = [2]>(p{o})", 1000),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_deeper_than_the_recursion_limit_is_done_in_one_call(name):
    link, remaining = CHAINS[name]
    model = ir.from_onnx_text(f"""{HEADER}
    g (float[1,1,1] x) => (float[1,1,1] t1000)
    <float zero = {{0}}, float one = {{1}}, float low = {{-inf}}, float[1] v = {{1}}, float[1,1,1] w = {{1}},
     int64[6] pads = {{0,0,1,0,0,0}}> {{
        t0 = Conv(x, w)
        {" ".join(link.format(i=f"t{n}", o=f"t{n + 1}") for n in range(1000))}
    }}""")
    assert load(name)[1](model).modified
    assert len(model.graph) == 1 + remaining


def test_external_weights_fold(tmp_path):
    model = ir.from_onnx_text(f"""{HEADER}
    g (float[1,1,1] x) => (float[1,1,1] y) <float[1,1,1] w = {{3}}, float[1] v = {{4}}> {{
        t = Conv(x, w)
        y = BatchNormalization<epsilon = 0.0>(t, v, v, v, v)
    }}""")
    ir.save(model, tmp_path / "m.onnx", external_data="m.data", size_threshold_bytes=0)
    model = ir.load(tmp_path / "m.onnx")
    assert isinstance(model.graph.initializers["w"].const_value, ir.ExternalTensor)
    load("fold_batchnorm_into_conv")[1](model)
    np.testing.assert_array_equal(model.graph.initializers["y_weight"].const_value.numpy(), [[[6]]])
