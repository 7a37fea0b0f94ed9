import copy

import pytest

import equiv

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture
def mlp():
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.Linear(64, 8)
    for parameter in layers[-1].parameters():
        parameter.data *= 1e-5
    return torch.nn.Sequential(*layers).eval()


def exported(module):
    import torch

    torch.onnx.export(
        module, (torch.zeros(2, 32),), "m.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "N"}}
    )
    return "m.onnx"


def test_a_module_with_outputs_near_zero_is_equivalent_to_its_export(mlp):
    assert equiv.compare(mlp, exported(mlp)).results[0].verdict == "equivalent"


@pytest.mark.parametrize("layer", [0, 3])
def test_it_differs_from_the_export_of_a_copy_with_one_matrix_off(mlp, layer):
    wrong = copy.deepcopy(mlp)
    wrong[layer].weight.data *= 1.001
    assert equiv.compare(mlp, exported(wrong)).results[0].verdict == "different"


def test_training_mode_is_refused(mlp):
    export = exported(mlp)
    with pytest.raises(equiv.EquivError, match="eval"):
        equiv.compare(mlp.train(), export)
