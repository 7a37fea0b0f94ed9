"""Learns a provider's traits from a few tiny graphs, since its options may not say, or may not be obeyed."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from equiv.graph.load import parse_text
from equiv.graph.model import Model
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session
from equiv.runtime.traits import Format, Traits
from equiv.tolerance import Array

_HEADER = '<ir_version: 8, opset_import: ["" : 17]> probe '
_WIDTH = 64  # libraries keep their fast, narrow kernels for sizes that fill a tile
_IMAGE = (1, _WIDTH, 8, 8)
# The error of a sum of random products, against its size, is about 0.3 of the format's epsilon. Each bound lies
# between two formats. A larger error than the last is a wrong kernel, and no reason to allow more.
_ERROR_BOUNDS = ((2.0**-16, Format.SINGLE), (2.0**-10, Format.TF32), (2.0**-8, Format.BFLOAT), (2.0**-5, Format.BYTE))
_BEYOND_HALF = np.float32(2.0**20)
_ABSORBS_ONE = np.float32(1e8)
_DENORMAL = np.float32(2.0**-140)
_MEASURED: dict[str, Traits] = {}


def measured(runtime: Runtime) -> Traits:
    """A process probes once for each setup, since a provider may take seconds to compile even these."""
    if (setup := repr(runtime)) not in _MEASURED:
        _MEASURED[setup] = _Probes(runtime).traits()
    return _MEASURED[setup]


class _Probes:
    """A probe that the provider refuses leaves the cautious answer."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._rng = runtime, np.random.default_rng(0)
        self.rewrites, self.repeats, self._has_answered = False, True, False

    def traits(self) -> Traits:
        formats = Traits(True, self.matmul(), self.quantized_matmul(), self.conv(), self.elementwise())
        self.try_arithmetic_to_fuse()
        traits = self.with_special_values(replace(formats, rewrites=self.rewrites, repeats=self.repeats))
        return traits if self._has_answered else Traits()

    def matmul(self) -> Format:
        w = self._normal(_WIDTH, _WIDTH)
        return self._of_products("MatMul(x, w)", self._normal(_WIDTH, _WIDTH), w, lambda x: x @ w)

    def conv(self) -> Format:
        w = self._normal(_WIDTH, _WIDTH, 3, 3)

        def exact(x: Array) -> Array:
            windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
            return np.asarray(np.einsum("nchwij,ocij->nohw", windows, w))

        return self._of_products("Conv(x, w)", self._normal(*_IMAGE), w, exact)

    def quantized_matmul(self) -> Format:
        codes, scale = self._rng.integers(0, 256, (_WIDTH, _WIDTH), np.uint8), np.abs(self._normal(_WIDTH)) + 1
        x, zero = self._normal(_WIDTH, _WIDTH), np.full(_WIDTH, 128, np.uint8)
        with contextlib.suppress(RuntimeFailure):
            body = "w = DequantizeLinear(codes, scale, zero)  y = MatMul(x, w)"
            run = self._load(body, x, codes=codes, scale=scale, zero=zero)
            return _format_of(run, x, lambda x: x @ ((codes - 128.0) * scale))
        return Format.SINGLE

    def elementwise(self) -> Format:
        x, w = self._normal(_WIDTH, _WIDTH), self._normal(_WIDTH, _WIDTH)
        with contextlib.suppress(RuntimeFailure):
            return _format_of(self._load("s = Mul(x, w)  y = Add(s, x)", x, w=w), x, lambda x: x * w + x)
        return Format.SINGLE

    def try_arithmetic_to_fuse(self) -> None:
        x, w = self._normal(_WIDTH, _WIDTH), self._normal(_WIDTH, _WIDTH)
        self._expect("a = Add(x, big)  y = Sub(a, big)", x, x + _ABSORBS_ONE - _ABSORBS_ONE, big=_ABSORBS_ONE)
        self._expect("a = Mul(x, w)  y = Add(a, x)", x, x * w + x, w=w)

    def with_special_values(self, traits: Traits) -> Traits:
        x = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, _DENORMAL, 1, -1], np.float32)
        body = "r = Relu(x) m = Max(x, low) n = Neg(x) p = Mul(x, two) t = Tanh(x) y = Concat<axis=0>(r, m, n, p, t)"
        try:
            found = self._load(body, x, low=np.float32(-2), two=np.float32(2))(x).reshape(-1, x.size)
        except RuntimeFailure:
            return traits
        wanted = np.stack([np.maximum(x, 0), np.maximum(x, -2), -x, x * 2, np.tanh(x)])
        # IEEE 754 leaves the sign of Relu(-0) open.
        signs = np.signbit(found[1:, 3:5]) == np.signbit(wanted[1:, 3:5])
        return replace(
            traits,
            keeps_nan=bool(np.isnan(found[:, 0]).all()),
            keeps_inf=np.allclose(found[:, 1:3], wanted[:, 1:3]),
            keeps_zero_sign=bool(signs.all()),
            keeps_denormals=bool(found[3, 5] == wanted[3, 5]),
        )

    def _of_products(self, call: str, x: Array, w: Array, exact: Callable[[Array], Array]) -> Format:
        """Tries too whether it repeats, and whether a scaling after it is folded into its weights."""
        try:
            run = self._load(f"y = {call}", x, w=w)
            y, reloaded = run(x), self._load(f"y = {call}", x, w=w)  # an algorithm may be chosen by timing, at load
            self.repeats &= all(np.array_equal(y, again(x), equal_nan=True) for again in (run, run, reloaded))
            found = _format_of(run, x, exact)
        except RuntimeFailure:
            self.rewrites, self.repeats = True, False
            return Format.SINGLE
        factor = np.float32(1 / 3)
        self._expect(f"p = {call}  y = Mul(p, factor)", x, y * factor, w=w, factor=factor)
        return found

    def _expect(self, body: str, x: Array, node_by_node: Array, **weights: Array | np.generic) -> None:
        try:
            self.rewrites = self.rewrites or not np.array_equal(self._load(body, x, **weights)(x), node_by_node)
        except RuntimeFailure:
            self.rewrites = True

    def _load(self, body: str, x: Array, **weights: Array | np.generic) -> Callable[[Array], Array]:
        proto = parse_text(f"{_HEADER}(float{list(x.shape)} x) => (float[] y) {{ {body} }}")
        proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
        session = Session(Model(proto, Path()), self._runtime, "probe")

        def run(x: Array) -> Array:
            y = np.asarray(session.run({"x": x})["y"])
            self._has_answered = True
            return y

        return run

    def _normal(self, *shape: int) -> Array:
        return self._rng.standard_normal(shape, np.float32)


def _format_of(run: Callable[[Array], Array], x: Array, exact: Callable[[Array], Array]) -> Format:
    """Of a graph that is linear in `x`."""

    def error(x: Array) -> float:
        """Less any common factor and shift, which a wrong kernel has and rounding does not."""
        wanted, found = exact(x.astype(np.float64)).reshape(-1), run(x).reshape(-1).astype(np.float64)
        if found.shape != wanted.shape or not np.isfinite(found).all():
            return np.inf
        fitted = np.polyval(np.polyfit(wanted, found, 1), wanted)
        return float(np.linalg.norm(found - fitted) / np.linalg.norm(wanted))

    size = error(x)
    found = next((each for bound, each in _ERROR_BOUNDS if size < bound), Format.SINGLE)
    # They have the same precision, and only TF32 has float32's range.
    return Format.HALF if found is Format.TF32 and not error(x * _BEYOND_HALF) < 2 * size else found
