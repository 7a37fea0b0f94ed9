"""Every corpus model is well formed, and its tags are true of the real tools."""

import functools
import importlib
import importlib.resources
import os
import pkgutil
import re
from dataclasses import dataclass

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import equiv.passes
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

GROUPS = ("own", "onnxoptimizer", "ort", "bugs")
OWN_PASSES = {module.name for module in pkgutil.iter_modules(equiv.passes.__path__) if module.name[0] != "_"}
NOT_PRESERVING = {
    "rename_input_output",
    "rewrite_input_dtype",
    "split_init",
    "split_predict",
    "lift_lexical_references",
}
SYMPTOMS = {"values", "shape", "invalid", "crash"}


@dataclass(frozen=True)
class Entry:
    name: str
    text: str

    @property
    def tags(self):
        return self.text.splitlines()[1].removeprefix("# tags: ").split(", ")

    @property
    def passes(self):
        return [tag for tag in self.tags if tag != "near-miss" and tag not in SYMPTOMS]

    @property
    def model(self):
        return onnx.parser.parse_model(self.text)


ENTRIES = sorted(
    (
        Entry(f"{group}/{file.name.removesuffix('.onnxtxt')}", file.read_text(encoding="utf-8"))
        for group in GROUPS
        for file in (importlib.resources.files("equiv.corpus") / group).iterdir()
        if file.name.endswith(".onnxtxt")
    ),
    key=lambda entry: entry.name,
)
BUGS = [entry for entry in ENTRIES if entry.name.startswith("bugs/")]
CLAIMS = [(entry, tag) for entry in ENTRIES if entry not in BUGS for tag in entry.passes]


def session(model, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL, save_to="", disabled=()):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(save_to)
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    providers = ["CPUExecutionProvider"]
    return ort.InferenceSession(model.SerializeToString(), options, providers, disabled_optimizers=list(disabled))


def own_pass_fires(name, model):
    members = vars(importlib.import_module(f"equiv.passes.{name}")).values()
    [pass_class] = [c for c in members if isinstance(c, type) and issubclass(c, ir.passes.InPlacePass)]
    return pass_class()(ir.from_proto(model)).modified


def onnxoptimizer_fires(name, model):
    onnxoptimizer = pytest.importorskip("onnxoptimizer")
    assert name in onnxoptimizer.get_available_passes()
    return onnxoptimizer.optimize(model, [name]) != onnxoptimizer.optimize(model, ["nop"])


def ort_fires(name, model, folder):
    """Whether turning this one transformer or rule off changes the operators that ONNX Runtime ends up with."""

    def operators(*disabled):
        # The extended level leaves out the layout changes, which depend on the processor.
        session(model, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, folder / "saved.onnx", disabled)
        return sorted((node.domain, node.op_type) for node in onnx.load(folder / "saved.onnx").graph.node)

    # A transformer that runs again after partitioning has the provider in its second name.
    return operators() != operators(name, f"{name}_CPUExecutionProvider")


def fires(tag, model, folder):
    family, _, name = tag.rpartition(":")
    if family == "ort":
        return ort_fires(name, model, folder)
    return {"": own_pass_fires, "onnxoptimizer": onnxoptimizer_fires}[family](name, model)


@functools.cache
def tagged(near_miss):
    return {tag for entry, tag in CLAIMS if ("near-miss" in entry.tags) == near_miss}


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_has_its_header_is_valid_and_loads(entry):
    assert re.match(r"# why: \S.*\n# tags: [\w:-]+(, [\w:-]+)*\n", entry.text)
    assert entry.passes
    onnx.checker.check_model(entry.model, full_check=True)
    assert session(entry.model).get_outputs()


@pytest.mark.parametrize(("entry", "tag"), CLAIMS, ids=[f"{entry.name}-{tag}" for entry, tag in CLAIMS])
def test_the_tagged_pass_fires_unless_it_is_a_near_miss(entry, tag, tmp_path):
    assert fires(tag, entry.model, tmp_path) == ("near-miss" not in entry.tags)


def test_every_own_pass_is_fired():
    assert tagged(near_miss=False) >= OWN_PASSES


def test_every_onnxoptimizer_pass_is_fired():
    # nop is the round trip that firing is judged against.
    names = set(pytest.importorskip("onnxoptimizer").get_available_passes()) - NOT_PRESERVING - {"nop"}
    assert tagged(near_miss=False) >= {f"onnxoptimizer:{name}" for name in names}


def test_every_pass_has_both_a_firing_model_and_a_near_miss():
    # This also catches a misspelt near miss, which ONNX Runtime would ignore in silence.
    assert tagged(near_miss=True) == tagged(near_miss=False)


@pytest.mark.parametrize("entry", BUGS, ids=lambda entry: entry.name)
def test_a_bug_names_one_pass_and_one_symptom(entry):
    assert len(entry.passes) == len(SYMPTOMS.intersection(entry.tags)) == 1
