"""How each format reports a lossy conversion."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from equiv.engine.events import Written
from equiv.report.baseline import Baseline
from equiv.report.html import write_html
from equiv.report.loss_plot import BOTTOM, LEFT, RIGHT, TOP, loss_plot
from equiv.report.losses import figures
from equiv.report.machine import write_json, write_junit
from equiv.report.optimization import print_optimization
from equiv.report.terminal import print_report
from equiv.verdict import Kind, Layer, Quality, Report, Result, Verdict

CACHES = {f"present.{index}.key": Quality(0.99, 20.0 + index, 0.5) for index in range(24)}
SOUND = Result(
    model="model.onnx",
    pass_="convert:int8",
    provider="cpu",
    verdict=Verdict.APPROXIMATE,
    examples=8,
    quality={"logits": Quality(0.9999912, 47.52, 0.031, 0.984, 0.0021), **CACHES},
    quality_from="samples",
    layers=tuple(Layer(f"fc{index}", 30.0 + index, 0.9 - index / 10, "MatMul") for index in range(5)),
)
OVER_BUDGET = replace(SOUND, verdict=Verdict.DIFFERENT, kind=Kind.BUDGET, message="cosine 0.99 is below 0.999")
ODD_LAYERS = (
    Layer("burst", None, 1e30),
    Layer("undeclared", 35.0, 1e30),
    Layer("slack", 60.0, 0),
    Layer("same", None, 0),
)


def many_layers(count=1000):
    rng = np.random.default_rng(0)
    return tuple(
        Layer(f"/encoder/layer.{index}/attention/MatMul_output_0", rng.normal(38, 6), rng.uniform(0.2, 0.8), "MatMul")
        for index in range(count)
    )


def printed(capsys, result):
    print_report(Report([result]), verbose=True)
    return capsys.readouterr().out


def page(tmp_path, *results):
    write_html(Report(list(results)), tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("result", [SOUND, OVER_BUDGET])
def test_the_terminal_shows_the_worst_outputs_the_logits_and_the_worst_layers(result, capsys):
    text = printed(capsys, result)
    assert text.startswith(result.label) and "quality on the samples" in text
    assert "logits: cosine 0.9999912, SQNR 47.5 dB, largest gap 0.031, top-1 agreement 98.4%, KL 0.0021" in text
    assert re.findall(r"present\.(\d+)", text) == ["0", "1", "2"] and "21 more outputs" in text
    assert "fc0: SQNR 30.0 dB, 0.9 times its declared loss" in text and re.findall(r"fc(\d)", text) == ["0", "1", "2"]
    assert "clipped" not in text and "--inputs" not in text


def test_a_cleared_conversion_is_one_line_with_its_worst_output(capsys):
    print_report(Report([SOUND]))
    first, *rest = capsys.readouterr().out.splitlines()
    assert first.endswith("8 inputs; logits: cosine 0.9999912, SQNR 47.5 dB, top-1 agreement 98.4%")
    assert rest == ["", "1 approximate; seed 0"]


def test_the_terminal_tells_of_generated_inputs_clipping_and_overflow(capsys):
    layers = (ODD_LAYERS[0], Layer("a", 30.0, 0.5, clipped=0.001), Layer("b\x1b[31m", 30.0, 0.5, clipped=0.025))
    quality = {"same": Quality(1.0, None, 0.0), "fine": Quality(0.9, 9.0, 1.0), "nan": Quality(None, None, None)}
    text = printed(capsys, replace(OVER_BUDGET, quality=quality, quality_from="generated", layers=layers))
    assert "generated inputs" in text and "--inputs" in text and "burst: overflows" in text
    assert r"clipped in 2 of 3 layers: up to 2.5%, at b\x1b[31m" in text and "\x1b" not in text
    assert (
        text.rindex("nan: largest gap not finite") < text.index("fine:") < text.index("same: cosine 1, largest gap 0")
    )


@pytest.mark.parametrize(
    ("share", "cosine", "top1"),
    [(1.0, "1", "100%"), (0.99998, "0.999980", "99.998%"), (0.5, "0.5000", "50.0%"), (0.0, "0.0000", "0.0%")],
)
def test_a_figure_below_one_never_reads_as_one(share, cosine, top1):
    texts = figures(Quality(share, None, 0.0, share, 0.0))
    assert (texts["cosine"], texts["top-1 agreement"]) == (cosine, top1)


def test_optimize_names_the_kept_layers_and_gives_the_final_quality(capsys):
    results = [replace(SOUND, kept=("norm", "head")), replace(SOUND, pass_=None)]
    print_optimization(Report(results), Written("out.onnx", (9, 12), (400, 100)))
    applied, final = capsys.readouterr().out.split("final check")
    assert applied.startswith("applied") and "kept 2 nodes in float32: norm, head" in applied
    assert "cosine" not in applied and "logits: cosine 0.9999912" in final


def test_approximate_passes_and_a_broken_budget_fails_in_junit_json_and_baselines(tmp_path):
    report = Report([SOUND, replace(OVER_BUDGET, pass_="convert:int4")])
    write_junit(report, tmp_path / "junit.xml")
    passed, failed = (case[0] for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase"))
    assert (passed.tag, failed.tag) == ("system-out", "failure") and "cosine 0.9999912" in passed.text
    write_json(report, tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["results"][0]["layers"][0]["tensor"] == "fc0"
    baseline = Baseline(tmp_path / "baseline.json", may_be_absent=True)
    baseline.update(report)
    assert [result.known for result in baseline.applied(report).results] == [False, True]
    assert baseline.applied(Report([replace(SOUND, pass_="convert:int4")])).fixed


def test_the_page_of_an_approximate_result_has_figures_and_no_finding(tmp_path):
    text = page(tmp_path, SOUND)
    assert "No loss beyond the declared precision" in text and "Findings" not in text
    assert text.index("<td>0.9999912</td>") < text.index("present.0.key")
    assert "<td>30.0 dB</td>" in text and text.count("<circle") == 5


def test_names_stay_text_on_the_page(tmp_path):
    name = "</title><script>\u202e"
    layers = (Layer(name, 9.0, 4.0, name, 0.5),)
    text = page(tmp_path, replace(OVER_BUDGET, quality={name: Quality(0.5, 1.0, 1.0)}, layers=layers, kept=(name,)))
    assert "<script" not in text and "\u202e" not in text and "&lt;script&gt;" in text


def test_faults_lie_above_the_diagonal_and_every_dot_is_in_view():
    plot = loss_plot((Layer("bad", 20.0, 5.0), *ODD_LAYERS, *SOUND.layers))
    assert plot.lossless == 1 and sum(len(dot.titles) for dot in plot.dots) == 9
    assert {dot.titles[0].split(":")[0] for dot in plot.dots if dot.fault} == {"bad", "burst", "undeclared"}
    for dot in plot.dots:
        assert LEFT <= dot.x <= RIGHT and 0 < dot.y <= BOTTOM
        assert ((BOTTOM - dot.y) / (BOTTOM - TOP) > (dot.x - LEFT) / (RIGHT - LEFT)) == dot.fault
    assert loss_plot(ODD_LAYERS[-1:]) is None and len(loss_plot(ODD_LAYERS[:1]).dots) == 1


def test_a_thousand_layers_make_a_small_page(tmp_path):
    text = page(tmp_path, replace(OVER_BUDGET, layers=(Layer("bad", 38.0, 1.01), *many_layers())))
    assert len(text) < 150_000 and text.count('<circle class="fault"') == 1 and "1,001 layers, 1 at fault" in text


def test_optimize_prints_the_warning_of_its_final_check(capsys):
    final = replace(SOUND, pass_=None, notes=("warning: the top-1 agreement is poor",))
    print_optimization(Report([final]), Written("out.onnx", (2, 2), (9, 9)))
    assert "warning: the top-1 agreement is poor" in capsys.readouterr().out
