"""onnxsim: its default and opt-in optimizers, and its constant folding."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import onnx

from equiv.graph.model import Model, externalized
from equiv.optimizers.bundle import Bundle, private_api
from equiv.optimizers.family import DEFAULT, Stage
from equiv.optimizers.snippet import Snippet, call_source
from equiv.runtime.providers import Runtime

_TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
_FOLDING = "constant_folding"
_NOP = "nop"
# Most opt-in optimizers quantize or prune, so one counts as exact only once its source has been read.
_EXACT_OPT_INS = frozenset(
    """
    adjust_add adjust_slice_and_matmul cross_layer_equalization dilated_conv_to_taps explicit_auto_pad
    explicit_conv_padding fuse_matmul_add_bias_into_gemm_batched fuse_matmul_into_conv fuse_reduce_sum_into_conv
    gemm_transA_to_transpose maxpool_rowmajor_when_indices_unused neg_to_mul pow2_to_mul replace_einsum_with_matmul
    rewrite_gather_over_concat rewrite_gatherelements_to_gather rewrite_gathernd_to_gather rewrite_gridsample_to_gather
    rewrite_implicit_broadcast rewrite_scatterelements_to_scatternd rewrite_tensor_scatter_to_scatter_elements
    set_unique_name_for_nodes split_large_gather
    """.split()  # noqa: SIM905
)
_INTERFACE_CHANGERS = frozenset(
    """
    float16_to_float32 lift_lexical_references rank0_to_rank1 rename_input_output rewrite_input_dtype split_init
    split_predict
    """.split()  # noqa: SIM905
)
_PLUGIN_LOWERINGS = ("rewrite_bev_pool", "rewrite_deform_conv", "rewrite_msdeformattn", "rewrite_trt")


def is_exact(opt_in: str) -> bool:
    return opt_in in _EXACT_OPT_INS


class OnnxSim(Bundle):
    name = module = "onnxsim"
    bloats = True
    has_entry_point = has_public_switches = True

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "onnxsim.simplify(model)"}

    def rules(self) -> dict[str, str]:
        defaults, opt_ins = _optimizers()
        return {
            **dict.fromkeys(defaults, "a default optimizer"),
            _NOP: "does nothing; not in each",
            _FOLDING: "its constant folding",
            **{name: _describe_opt_in(name) for name in opt_ins},
        }

    def each(self) -> list[str]:
        exact = (name for name in _optimizers()[1] if name in _EXACT_OPT_INS)
        return [*(name for name in self.defaults() if name != _NOP), *exact]

    def defaults(self) -> list[str]:
        return [*_optimizers()[0], _FOLDING]

    def run(self, model: Model, rules: Sequence[str] | None) -> Model:
        import onnxsim

        shortcuts = {} if rules is None else _shortcuts()
        result, _ = onnxsim.simplify(model.whole(), **_options(rules), **shortcuts)
        return externalized(result, model.folder)

    def source(self, rules: Sequence[str] | None) -> Snippet:
        options = {key: value for key, value in _options(rules).items() if value}
        body = call_source("model, _ = onnxsim.simplify", "model", options)
        return Snippet(body, ("import onnxsim",), "onnxsim.simplify")

    def public_scripts(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Iterator[Snippet]:
        names = [stage.name for stage in stages]
        if set(names) <= set(_optimizers()[1]):  # its users add an opt-in optimizer to the default ones
            yield replace(self.source([*self.defaults(), *names]), with_defaults=True)
        yield self.script(stages, runtime)


def _describe_opt_in(name: str) -> str:
    if name in _EXACT_OPT_INS:
        return "an opt-in optimizer"
    if name in _INTERFACE_CHANGERS:
        return "opt-in, and changes the interface on purpose; not in each"
    if name.startswith(_PLUGIN_LOWERINGS):
        return "opt-in, and replaces a plugin's operator that ONNX Runtime cannot run; not in each"
    return "opt-in, and taken to be lossy; not in each"


def _options(rules: Sequence[str] | None) -> dict[str, Any]:
    if rules is None:
        return {}
    defaults, opt_ins = _optimizers()
    extra = [name for name in rules if name in opt_ins]
    return {
        "skipped_optimizers": [name for name in defaults if name not in rules],
        "skip_constant_folding": _FOLDING not in rules,
        **({"extra_optimizers": extra} if extra else {}),
    }


@cache
def _optimizers() -> tuple[list[str], list[str]]:
    """The default ones and the opt-in ones."""
    import onnxsim

    onnxsim.simplify(onnx.parser.parse_model(_TRIVIAL))  # it registers its own passes on first use
    with private_api("onnxsim"):
        from onnxsim import onnxsim_cpp2py_export as native

        return native._list_optimizers(), getattr(native, "_list_other_optimizers", list)()


@cache
def _shortcuts() -> dict[str, bool]:
    """Work that cannot change the graph: a solver's check, and copying the schemas that the first call copied."""
    import onnxsim

    known = inspect.signature(onnxsim.simplify).parameters
    return {name: False for name in ("certify", "import_custom_schemas") if name in known}
