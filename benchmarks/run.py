"""Speed and memory. Usage: run.py [SUITE...]; with no name, peer, small and scaling.

The suites fold, sweeps, speech and deadlines need minilm.onnx, resnet50_bn.onnx, distilgpt2_past.onnx,
whisper_encoder.onnx and piper.onnx in the folder that EQUIV_MODELS names, and vision needs those of vision_exports.py.
"""

import contextlib
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import onnxoptimizer
import peer
import psutil
from measure import equiv, in_turns, measure
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from equiv.testing import assert_pass_preserves, corpus

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from decoders import decoder

ROUNDS = 3
PINNED = "--dim", "batch_size=2", "--dim", "sequence_length=32"
ONE_RUN = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"input_features": numpy.ones((1, 80, 3000), "float32")})
"""


def real(name):
    return Path(os.environ["EQUIV_MODELS"], f"{name}.onnx")


def slimmed(path):
    if not Path("slim").exists():  # installed apart, since it would change the versions that a plain install gives
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", "slim", "onnxslim"], check=True)
    slimming = [sys.executable, "-c", "import sys, onnxslim; onnxslim.slim(sys.argv[1], 'slim.onnx')", path]
    subprocess.run(slimming, env={**os.environ, "PYTHONPATH": "slim"}, check=True, stdout=subprocess.DEVNULL)
    return "slim.onnx"


def beside_the_peer():
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "minilm.onnx")
    slimmed("minilm.onnx")
    runs, call = peer.floor("minilm.onnx")
    every_pass = "check", "minilm.onnx", "--passes", "onnxoptimizer:all", *PINNED
    jobs = {
        "compare with onnxslim's output": (
            ("compare", "minilm.onnx", "slim.onnx", *PINNED),
            [peer.record("minilm.onnx"), peer.replay("slim.onnx")],
        ),
        "each onnxoptimizer pass": (every_pass, [[sys.executable, peer.__file__, "minilm.onnx"]]),
    }
    for job, (arguments, theirs) in jobs.items():
        *ours, slow = in_turns([equiv(*arguments)], [equiv(*arguments, "--examples", 100)], theirs, rounds=ROUNDS)
        print(f"{job}: Polygraphy {statistics.median_low(slow)}")
        for label, costs in zip(("no --examples", "--examples 100"), ours, strict=True):
            cost = statistics.median_low(costs)
            each = ", ".join(f"{b.seconds / a.seconds:.2f}" for a, b in zip(costs, slow, strict=True))
            print(f"    {label:16}{cost}   ratio {statistics.median_low(slow).seconds / cost.seconds:.2f} ({each})")
    print(f"floor: 100 runs of one graph on one thread {runs:.1f} s; one onnxoptimizer call {call:.2f} s")


def on_images(label, original, optimized, rounds):
    theirs = [peer.record(original, peer.IMAGE), peer.replay(optimized)]
    # Polygraphy's tolerance fails the detector on two inputs of a hundred, after it has run them all.
    costs = [(measure(equiv("compare", original, optimized)), measure(*theirs, expect=(0, 1))) for _ in range(rounds)]
    ours, slow = map(statistics.median_low, zip(*costs, strict=True))
    print(f"{label}: Polygraphy {slow}\n    equiv {ours}   ratio {slow.seconds / ours.seconds:.2f}")


def fold():
    passes = ["fuse_bn_into_conv", "eliminate_deadend", "eliminate_unused_initializer"]
    onnx.save(onnxoptimizer.optimize(onnx.load(real("resnet50_bn")), passes), "folded.onnx")
    on_images("ResNet-50 with BatchNormalization folded", real("resnet50_bn"), "folded.onnx", ROUNDS)


def vision():
    for name in ("mobilenet", "vit", "detector"):
        on_images(f"{name} against onnxslim's output", real(name), slimmed(real(name)), 1)


def sweeps():
    loop = measure([sys.executable, peer.__file__, real("minilm")])
    print(f"Polygraphy's loop over onnxoptimizer on MiniLM {loop}")
    for name in ("minilm", "resnet50_bn", "distilgpt2_past", "whisper_encoder", "piper"):
        cost = measure(equiv("check", real(name), "--passes", "all"), expect=(0, 1, 3))
        print(f"check --passes all on {name:16}{cost}   {cost.seconds / loop.seconds:.2f} of the loop")


def deadlines():
    jobs = {
        "compare --lossy on MiniLM": ("compare", real("minilm"), real("minilm_int8"), "--lossy"),
        "convert:int8-static on ResNet-50": ("check", real("resnet50_bn"), "--passes", "convert:int8-static"),
        "every pass on ResNet-50": ("check", real("resnet50_bn"), "--passes", "all"),
        "every pass on Piper": ("check", real("piper"), "--passes", "all"),
        "ort:extended on Whisper's encoder": ("check", real("whisper_encoder"), "--passes", "ort:extended"),
    }
    for job, arguments in jobs.items():
        costs = {limit: measure(equiv(*arguments, "--time", limit), expect=(0, 3)) for limit in (2, 10)}
        print(f"{job}: " + ", ".join(f"{cost.seconds:.1f} s under --time {limit}" for limit, cost in costs.items()))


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


def scaled(source, target, pick):
    """A copy in which the first weight that `pick` accepts is larger by 0.2%."""
    model = onnx.load(source)
    tensor = next(tensor for tensor in model.graph.initializer if pick(tensor))
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * np.float32(1.002), tensor.name))
    onnx.save(model, target)
    return target


def speech():
    whisper, piper = real("whisper_encoder"), real("piper")
    checking, running = equiv("check", whisper, "--passes", "ort:extended"), [sys.executable, "-c", ONE_RUN, whisper]
    cost, plain = map(statistics.median_low, in_turns([checking], [running], rounds=ROUNDS))
    print(f"Whisper's encoder under ort:extended {cost}; {cost.seconds / plain.seconds:.0f} times one run, {plain}")
    faults = {
        whisper: lambda tensor: list(tensor.dims) == [384, 1536],
        piper: lambda tensor: tensor.name.startswith("dp.") and len(tensor.dims) == 3,
    }
    for path, pick in faults.items():
        cost = measure(equiv("compare", path, scaled(path, "scaled.onnx", pick)), expect=1)
        print(f"{path.stem}, one weight scaled by 1.002: different {cost}")


def large_decoder(name, wrong=None, **changes):
    """8 GB, with a data file of its own."""
    with Path(f"{name}.data").open("wb") as file:

        def store(weight, array):
            if array.nbytes < 2**16:
                return onnx.numpy_helper.from_array(array, weight)
            tensor = onnx.TensorProto(name=weight, data_type=1, dims=array.shape, data_location=1)
            for key, value in (("location", file.name), ("offset", file.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            (array * np.float32(1.01) if weight == wrong else array).tofile(file)
            return tensor

        onnx.save(decoder(28, 16, 128, 8192, 32000, 4096, store, **changes), f"{name}.onnx")
    return f"{name}.onnx"


def large_model():
    original = large_decoder("original")
    print(f"a decoder of {Path('original.data').stat().st_size / 1e9:.1f} GB, with one layer's projections packed")
    for label, wrong in (("rightly", None), ("wrongly", "qkv13")):
        twin = large_decoder("twin", wrong, packed=[13])
        os.sync()
        print(f"{label} {measure(equiv('compare', original, twin), expect=int(bool(wrong)))}")


SUITES = {
    "peer": beside_the_peer,
    "small": small_jobs,
    "scaling": scaling,
    "fold": fold,
    "vision": vision,
    "sweeps": sweeps,
    "deadlines": deadlines,
    "speech": speech,
    "large": large_model,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SUITES.keys():
        sys.exit(f"unknown: {', '.join(unknown)}\n{__doc__}")
    print(f"{platform.machine()}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB")
    print(", ".join(f"{name} {metadata.version(name)}" for name in ("onnx", "onnxruntime", "ml_dtypes")))
    for suite in sys.argv[1:] or ("peer", "small", "scaling"):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            SUITES[suite]()
