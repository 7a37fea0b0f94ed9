"""Small modules. A line that a test looks for ends in a comment that names it."""

import inspect
import io

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional as F


def line_of(mark):
    return next(
        at
        for at, line in enumerate(inspect.getsource(inspect.getmodule(line_of)).splitlines(), 1)
        if line.endswith(f"# {mark}")
    )


def seeded(kind, *arguments):
    torch.manual_seed(0)
    return kind(*arguments).eval()


def traced(module, *args, **axes):
    file = io.BytesIO()
    torch.onnx.export(module, args, file, dynamo=False, opset_version=17, input_names=list(axes), dynamic_axes=axes)
    return onnx.load_from_string(file.getvalue())


class Damped(nn.Module):
    """The outputs barely respond to its activation."""

    def __init__(self, approximate="none"):
        super().__init__()
        self.up, self.down, self.approximate = nn.Linear(6, 12), nn.Linear(12, 6), approximate

    def forward(self, x):
        h = F.gelu(self.up(x), approximate=self.approximate)  # activation
        return x + 1e-5 * self.down(h)


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Linear(4, 3)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, image):
        h = self.norm(self.conv(image))
        h = torch.relu(h)  # rectifier
        return self.head(h.mean((2, 3)))


class Windowed(nn.Module):
    def __init__(self):
        super().__init__()
        self.settings, self.mix = {"window": 50}, nn.Linear(3, 3)

    def forward(self, x):
        h = self.mix(x)
        if x.shape[0] > 27 * self.settings["window"]:
            h = h * 0.5  # long inputs
        return torch.tanh(h)


class Frozen(nn.Module):
    def forward(self, x):
        ramp = torch.from_numpy(np.linspace(0, 1, 200)[: int(x.shape[0])]).float()  # table
        return x * ramp[: x.shape[0], None].exp()


class Histogram(nn.Module):
    def forward(self, counts, weights, bins):
        return torch.sin(counts.index_add(0, bins, weights.exp()))  # repeats


class Nested(nn.Module):
    def forward(self, pair, *, scale, extras):
        return {"sum": pair[0] + 2 * pair[1], "more": (extras["shift_by"] * scale, None)}


class KnowsItIsExported(nn.Module):
    def forward(self, x):
        h = torch.sin(x)
        h = h * 3 if torch.compiler.is_exporting() else h * 2  # captured
        return torch.tanh(h)


class Swish(nn.Module):
    def forward(self, x):
        return torch.cos(F.mish(torch.sin(x) * 3))  # decomposed


class Offset(nn.Module):
    def forward(self, x):
        return 1 / (x * x + 1e-9)  # epsilon


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Divides(nn.Module):
    def forward(self, x, y):
        return torch.div(1, x, rounding_mode="trunc") * y
