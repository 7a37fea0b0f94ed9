import itertools
import random
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import equiv
from equiv.graph.load import parse_text
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.report.excerpt import MAX_NODES, excerpt_of
from equiv.report.html import write_html
from equiv.report.layout import layered
from equiv.report.plot import GAP, NOISE, plot
from equiv.text import printable
from equiv.verdict import Report, Verdict

PADDED_POOL = """
g (float[1,1,2,2] x) => (float[1,1,2,2] y) <int64[8] p = {0,0,1,1,0,0,1,1}> {
    t = Pad(x, p)
    y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t)
}"""
PASSES = """
def average(model):
    model.graph.node[-1].op_type = "AveragePool"

def dangle(model):
    model.graph.node[-1].input[0] = "nowhere"

def crash(model):
    raise RuntimeError("<b>boom</b>")
"""
HOSTILE = ["<script>alert(1)</script>", "[/red]../../x", "\"'>\n\x1b[31m\u202e"]


def unary(body):
    return parse_text(f"g (float[4] x) => (float[4] y) {{ {body} }}")


def render(report, folder):
    write_html(report, folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def only(report, ending):
    return replace(report, results=[result for result in report.results if result.pass_.endswith(ending)])


def texts(page, style):
    return [unescape(text) for text in re.findall(rf'class="{style}"[^>]*>([^<]*)<', page)]


def parts(page):
    """What comes before the section "Changes", and that section."""
    return page.partition('<h2 id="changes">')[::2]


def changed(excerpt):
    return [box.title for box in excerpt.boxes if box.changed]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "it's here"
    folder.mkdir()
    (folder / "mine.py").write_text(PASSES)
    mine = [f"{folder}/mine.py:{name}" for name in ("average", "dangle", "crash")]
    passes = ",".join(["fuse_pad_into_pool", "eliminate_nop_dropout", *mine])
    return equiv.check(PADDED_POOL, passes, providers="cpu", examples=20, jobs=1, out=folder)


@pytest.fixture(scope="module")
def cleared():
    original = unary("c = Constant<value_float=3.0>() y = Div(x, c)")
    optimized = unary("c = Constant<value_float=0.33333334>() y = Mul(x, c)")
    return equiv.compare(original, optimized, providers="cpu", examples=10, out=None)


def test_a_finding_shows_the_change_the_plot_the_input_and_the_command(checked, tmp_path):
    report = only(checked, "fuse_pad_into_pool")
    page, _ = parts(render(report, tmp_path))
    assert "1 fault found" in page
    assert texts(page, "title") == ["Pad", "MaxPool", "x", "y", "MaxPool", "x", "y"]
    assert texts(page, "marked") == ["p = [0, 0, 1, 1, 0, 0, 1, 1]", "pads = [1, 1, 1, 1]"]
    assert 'class="dots beyond"' in page
    assert "float32[1, 1, 2, 2]" in page
    assert shlex.split(*texts(page, "command")) == ["equiv", "replay", report.results[0].reproducer]


def test_the_command_names_a_users_pass(checked, tmp_path):
    report = only(checked, ":average")
    assert shlex.split(*texts(render(report, tmp_path), "command"))[3:] == ["--passes", report.results[0].pass_]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["a\nb's \x1b\\", "-$HOME"])
def test_a_shell_reads_the_command_back(checked, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    result = only(checked, "fuse_pad_into_pool").results[0]
    shutil.copytree(result.reproducer, name)
    [command] = texts(render(Report([replace(result, reproducer=name)]), tmp_path), "command")
    heard = subprocess.check_output(["bash", "-c", f'equiv() {{ printf %s "$2"; }}; {command}'], text=True)
    assert Path(heard) == Path(name)
    assert not heard.startswith("-")


def test_the_worst_finding_comes_first_and_a_crash_has_one_graph(checked, tmp_path):
    first = render(checked, tmp_path).split('class="card finding"')[1]
    assert "badge crashed" in first
    assert "&lt;b&gt;boom" in first
    assert first.count('<svg class="graph') == 1


def test_a_dangling_input_is_drawn(checked, tmp_path):
    page = render(only(checked, ":dangle"), tmp_path)
    assert "nowhere" in texts(page, "title")
    assert page.count('<g class="undefined"') == 1


def test_an_idle_pass_is_folded_and_is_no_success(checked, tmp_path):
    page = render(only(checked, "eliminate_nop_dropout"), tmp_path)
    assert "No pass fired, so there is no evidence" in page
    assert '<details class="fold idle"><summary>1 pass did not fire' in page
    assert "badge equivalent" not in page


def test_a_cleared_result_gives_its_figures_and_a_tolerance(cleared, tmp_path):
    page = render(cleared, tmp_path)
    assert cleared.results[0].verdict is Verdict.EQUIVALENT
    assert f"{cleared.results[0].examples} inputs" in page and "the largest gap is" in page
    assert "all ordinary inputs would pass atol=" in page
    assert f"onnxruntime {cleared.versions['onnxruntime']}" in page


def test_errors_and_the_baseline_never_read_as_a_clean_run(checked, cleared, tmp_path):
    page = render(replace(cleared, errors=["b.onnx: the file is empty"]), tmp_path)
    assert "Not everything could be checked" in page
    assert "<li>b.onnx: the file is empty</li>" in page
    known = replace(checked, results=[replace(result, known=result.fails()) for result in checked.results])
    assert "No faults beyond the baseline" in render(known, tmp_path)


@pytest.mark.parametrize(("reproducer", "remarks"), [(None, 0), ("gone", 1)])
def test_a_finding_without_a_reproducer_keeps_its_facts(checked, tmp_path, reproducer, remarks):
    result = replace(only(checked, "fuse_pad_into_pool").results[0], reproducer=reproducer)
    page = render(Report([result]), tmp_path)
    assert "in the original, and" in page
    assert "equiv replay" not in page
    assert page.count("gone: no such folder") == remarks


def test_names_from_a_model_stay_text(tmp_path):
    names = dict(zip("yxt", HOSTILE, strict=True))
    pair = (renamed(Model(unary(f"t = {op}(x) y = Neg(t)"), tmp_path), names).proto for op in ("Relu", "Abs"))
    report = equiv.compare(*pair, providers="cpu", examples=10, diagnose_time=5, out=tmp_path)
    results = [replace(result, model=HOSTILE[0], pass_=HOSTILE[2]) for result in report.results]
    page = render(replace(report, results=results, errors=HOSTILE), tmp_path)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "script" not in dict(tags)
    assert {found["href"] for _, found in tags if "href" in found} == {"data:,", "#matrix", "#finding-1"}
    assert page.replace("\n", "").isprintable()
    assert {printable(name) for name in HOSTILE} & set(texts(page, "title"))
    assert all(printable(name) in unescape(page) for name in HOSTILE)


def test_a_long_input_shows_its_few_elements_that_are_not_zero(checked, tmp_path):
    result = only(checked, "fuse_pad_into_pool").results[0]
    folder = shutil.copytree(result.reproducer, tmp_path / "copy")
    np.savez(folder / "inputs.npz", x=np.eye(1, 100, 50, np.float32))
    assert "zeros, except\n[0, 50] = 1.0" in render(Report([replace(result, reproducer=str(folder))]), tmp_path)


def test_a_hundred_models_make_a_small_page_that_is_mostly_folded(checked, cleared, tmp_path):
    [fault], [idle] = (only(checked, name).results for name in ("fuse_pad_into_pool", "eliminate_nop_dropout"))
    rows = [[idle if number % 5 else fault, *cleared.results * 6, *[idle] * 50] for number in range(100)]
    results = [replace(r, model=f"{m}.onnx", pass_=f"p{p}") for m, row in enumerate(rows) for p, r in enumerate(row)]
    page = render(Report(results), tmp_path)
    assert [part.count('<svg class="graph') for part in parts(page)] == [40, 40]
    assert page.count('class="card changes"') == 50
    assert "and the changes of 570 more pairs" in page
    assert [page.count(f'class="card {kind}" open>') for kind in ("finding", "matrix", "changes")] == [5, 5, 1]
    assert len(page) < 600_000


def test_each_group_of_changes_is_drawn_side_by_side(cleared, tmp_path):
    _, section = parts(render(cleared, tmp_path))
    assert "1 change: 1 proved" in section
    assert "algebra, with constants right to 1 ULP" in section
    assert "<b>1 \N{MULTIPLICATION SIGN} Div → Mul</b>" in section
    assert texts(section, "title") == ["Div", "x", "y", "Mul", "x", "y"]
    assert texts(section, "marked") == ["c = 3.0", "c = 0.33333334"]
    assert "undefined" not in section


def test_changes_are_listed_once_for_all_providers_and_the_worst_first(checked, cleared, tmp_path):
    [fault], [idle] = (only(checked, name).results for name in ("fuse_pad_into_pool", "eliminate_nop_dropout"))
    elsewhere = replace(cleared.results[0], model=fault.model, pass_=fault.pass_, provider="reference")
    _, section = parts(render(Report([*cleared.results, elsewhere, fault, idle]), tmp_path))
    assert re.findall(r'<span class="badge (\w+)">', section) == ["different", "proved"]
    assert parts(render(Report([idle]), tmp_path))[1] == ""


def test_a_change_without_nodes_is_listed_and_not_drawn(tmp_path):
    report = equiv.compare(unary("i = Identity(x) y = Neg(i)"), unary("y = Neg(x)"), providers="cpu", examples=10)
    _, section = parts(render(report, tmp_path))
    assert "Identity → nothing" in section
    assert "badge proved" in section
    assert "<svg" not in section


def test_only_the_neighbourhood_of_a_change_is_drawn():
    def chain(middle):
        steps = (f"t{n + 1} = {middle if n == 250 else 'Neg'}(t{n})" for n in range(500))
        return unary(f"t0 = Abs(x) {' '.join(steps)} y = Abs(t500)")

    excerpt = excerpt_of(chain("Erf"), chain("Tanh"))
    assert changed(excerpt) == ["Erf"]
    assert [box.kind for box in excerpt.boxes] == ["node"] * MAX_NODES + ["elided"] * 2
    assert excerpt.caption.startswith(f"{MAX_NODES} of 502 nodes")


def test_a_change_inside_a_branch_marks_its_node():
    def branch(op):
        arms = f"then_branch = a () => (float[4] u) {{ u = {op}(x) }}, else_branch = b () => (float[4] v) {{v=Neg(x)}}"
        return parse_text(f"g (bool c, float[4] x) => (float[4] y) {{ t = If<{arms}>(c) y = Relu(t) }}")

    excerpt = excerpt_of(branch("Erf"), branch("Tanh"))
    assert changed(excerpt) == ["If"]
    assert ("inside: Erf(x)", "marked") in excerpt.boxes[0].lines
    assert ("inside: Neg(x)", "") in excerpt.boxes[0].lines


def test_a_merged_twin_and_a_changed_port_are_marked():
    twins, merged = unary("a = Exp(x) b = Exp(x) y = Add(a, b)"), unary("a = Exp(x) y = Add(a, a)")
    assert changed(excerpt_of(twins, merged)) == ["Exp"]
    dynamic = parse_text("g (float[N] x) => (float[4] y) { y = Exp(x) }")
    assert changed(excerpt_of(dynamic, unary("y = Exp(x)"))) == ["x"]


@pytest.mark.parametrize("seed", range(10))
def test_boxes_never_overlap_even_in_a_graph_with_cycles(seed):
    dice = random.Random(seed)
    sizes = [(dice.randint(60, 300), dice.randint(28, 140)) for _ in range(12)]
    layout = layered(sizes, dice.sample(list(itertools.permutations(range(12), 2)), 16))
    boxes = [(x, y, x + width, y + height) for (x, y), (width, height) in zip(layout.corners, sizes, strict=True)]
    assert all(x0 >= 0 and y0 >= 0 and x1 <= layout.width and y1 <= layout.height for x0, y0, x1, y1 in boxes)
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]


def test_the_plot_places_zeros_and_extremes():
    figure = plot([(0, 0), (0, 1e308), (5e-324, 0), (1, 1.8), (1, 2), (1, float("inf"))])
    assert (figure.count, figure.count_beyond) == (5, 2)
    assert (NOISE.zero, GAP.zero) in figure.within
    assert all(NOISE.zero <= x <= NOISE.end and GAP.end <= y <= GAP.zero for x, y in figure.within + figure.beyond)
    assert plot([(0, 0)]) is None
