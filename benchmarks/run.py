"""Speed and memory. Usage: run.py [peer] [small] [scaling] [large]; with no name, all but `large`."""

import contextlib
import platform
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import peer
import psutil
from measure import equiv, in_turns, measure
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from equiv.testing import assert_pass_preserves, corpus

ROUNDS = 5
PINNED = "--examples", "100", "--dim", "batch_size=2", "--dim", "sequence_length=32"


def beside_the_peer():
    import onnxslim
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "minilm.onnx")
    onnx.save(onnxslim.slim(onnx.load("minilm.onnx")), "slim.onnx")
    runs, call = peer.floor("minilm.onnx")
    every_pass = "check", "minilm.onnx", "--passes", "onnxoptimizer:all", *PINNED
    jobs = {
        "compare with onnxslim's output": (
            [equiv("compare", "minilm.onnx", "slim.onnx", *PINNED)],
            [peer.record("minilm.onnx"), peer.replay("slim.onnx")],
        ),
        "each onnxoptimizer pass": ([equiv(*every_pass)], [[sys.executable, peer.__file__, "minilm.onnx"]]),
    }
    for job, both in jobs.items():
        costs = in_turns(*both, rounds=ROUNDS)
        ours, theirs = map(statistics.median_low, costs)
        each = ", ".join(f"{slow.seconds / fast.seconds:.2f}" for fast, slow in zip(*costs, strict=True))
        print(f"{job:32} equiv {ours}   Polygraphy {theirs}   ratio {theirs.seconds / ours.seconds:.2f} ({each})")
    print(f"{'the same with --jobs 1':32} equiv {measure(equiv(*every_pass, '--jobs', '1'))}")
    everything = measure(equiv("check", "minilm.onnx", "--passes", "all", "--jobs", "1"))
    print(f"{'all passes, any sizes, --jobs 1':32} equiv {everything}")
    print(f"floor: 100 runs of one graph on one thread {runs:.1f} s; one onnxoptimizer call {call:.2f} s")


def small_jobs():
    importing = [sys.executable, "-c", "import onnx, onnxruntime, hypothesis"]
    comparing = equiv("compare", "corpus:field/near_zero", "corpus:field/near_zero_rewritten")
    imports, whole = (statistics.median_low(costs).seconds for costs in in_turns([importing], [comparing], rounds=7))
    print(f"compare on a small pair {whole:.2f} s; the three imports {imports:.2f} s; ratio {whole / imports:.1f}")
    for name in ("eliminate_nop_relu", "fold_batchnorm_into_conv"):
        model = next(entry for entry in corpus(name) if "near-miss" not in entry.tags)
        times = []
        for _ in range(10):
            start = time.perf_counter()
            assert_pass_preserves(name, model, providers="cpu")
            times.append(time.perf_counter() - start)
        print(f"an assertion on {name}, 100 inputs: {statistics.median(times):.2f} s; the first {times[0]:.2f} s")


def chain(path, operators, width=8, weights=()):
    """Each MatMul and Add takes the weight that bears its position."""
    nodes = [
        make_node(name, [f"t{at}", *([f"w{at}"] * (name in ("MatMul", "Add")))], [f"t{at + 1}"])
        for at, name in enumerate(operators)
    ]
    ends = [[make_tensor_value_info(f"t{at}", onnx.TensorProto.FLOAT, ["N", width])] for at in (0, len(nodes))]
    onnx.save(
        make_model(make_graph(nodes, "chain", *ends, weights), opset_imports=[make_opsetid("", 17)], ir_version=8), path
    )
    return path


def layers(path, nodes):
    """Small layers, each with a Relu that does nothing."""
    rng, pattern = np.random.default_rng(0), ["MatMul", "Add", "Abs", "Relu", "Sin"]
    weights = [
        onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 3, f"w{start + offset}")
        for start in range(0, nodes, len(pattern))
        for offset, shape in enumerate([(8, 8), (8,)])
    ]
    return chain(path, pattern * (nodes // len(pattern)), weights=weights)


def scaling():
    check = "check", "--passes", "eliminate_nop_relu"

    def folder(count):
        Path(f"folder{count}").mkdir()
        for index in range(count):
            layers(f"folder{count}/{index}.onnx", 20)
        return f"folder{count}"

    sweeps = {
        "nodes": (1000, lambda count: equiv(*check, layers("chain.onnx", count))),
        "inputs": (1000, lambda count: equiv(*check, layers("chain.onnx", 20), "--examples", count)),
        "models": (20, lambda count: equiv(*check, folder(count))),
    }
    for what, (count, command) in sweeps.items():
        few, many = measure(command(count)), measure(command(10 * count))
        print(f"{count:5,} {what:7}{few}   {10 * count:6,} {what:7}{many}   ratio {many.seconds / few.seconds:.1f}")


def large_model():
    width, depth, weights = 5000, 25, []
    with Path("large.data").open("wb") as file:
        for layer in range(depth):
            tensor = onnx.TensorProto(name=f"w{2 * layer}", data_type=1, dims=[width, width], data_location=1)
            for key, value in (("location", "large.data"), ("offset", file.tell()), ("length", 4 * width**2)):
                tensor.external_data.add(key=key, value=str(value))
            (np.random.default_rng(layer).standard_normal((width, width), np.float32) / np.float32(width**0.5)).tofile(
                file
            )
            weights.append(tensor)
    chain("large.onnx", [*["MatMul", "Tanh"] * depth, "Abs", "Relu"], width, weights)
    flags = "--passes", "eliminate_nop_relu,onnxoptimizer:default,ort:basic", "--jobs", "1"
    print(f"2.5 GB check    {measure(equiv('check', 'large.onnx', *flags))}")
    print(f"2.5 GB optimize {measure(equiv('optimize', 'large.onnx', '-o', 'out.onnx', *flags))}")
    print(f"2.5 GB compare  {measure(equiv('compare', 'large.onnx', 'out.onnx', '--jobs', '1'))}")


SUITES = {"peer": beside_the_peer, "small": small_jobs, "scaling": scaling, "large": large_model}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SUITES.keys():
        sys.exit(f"unknown: {', '.join(unknown)}\n{__doc__}")
    print(f"{platform.machine()}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB")
    for suite in sys.argv[1:] or ("peer", "small", "scaling"):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            SUITES[suite]()
