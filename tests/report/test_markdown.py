import os
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import NO_RELU, NOP_RELU, RELU, run, saved

from equiv.report.html import write_html
from equiv.report.machine import write_junit
from equiv.report.markdown import write_markdown
from equiv.report.terminal import print_report
from equiv.verdict import Kind, Layer, Quality, Report, Result, Verdict

FAULT = Result(model="m", pass_="p", provider="cpu", verdict=Verdict.DIFFERENT, kind=Kind.VALUES, culprit="p")
SOUND = Result(model="m", pass_="sound", provider="cpu", verdict=Verdict.EQUIVALENT)


def markdown(*results, **fields):
    write_markdown(Report(list(results), **fields), Path("summary.md"))
    return Path("summary.md").read_text(encoding="utf-8")


def prose(text):
    """All that a reader of CommonMark does not take for a block of code."""
    return "".join(token.content for token in MarkdownIt().parse(text) if token.type != "fence")


def test_the_worst_comes_first_and_a_conversion_shows_its_losses():
    figures = {"quality": {"y": Quality(0.99, 21.5, 0.1)}, "layers": (Layer("hidden", 30.0, 0.5),)}
    crash = replace(FAULT, verdict=Verdict.CRASHED, kind=None)
    text = markdown(SOUND, replace(SOUND, verdict=Verdict.APPROXIMATE, **figures), FAULT, crash)
    parts = ("2 faults found", "**crashed**", "**different (values)**", "SQNR 21.5 dB", "hidden: SQNR", "**Cleared**")
    places = list(map(text.index, parts))
    assert places == sorted(places)


def test_text_from_a_model_stays_text():
    name = "odd\n```\n````\r@odd <b>odd</b> [odd](odd) | #1"
    named = replace(FAULT, model=name, pass_=name, message="`````", fault=name, notes=(name, "```", "odd"))
    text = markdown(named, replace(named, known=True), replace(SOUND, model=name), errors=[name], fixed=[name])
    assert "@odd" in text
    assert "odd" not in prose(text)


def test_it_fits_in_a_comment():
    results = [replace(FAULT, fault=f"odd {number}", notes=("odd\N{SNOWMAN}" * 100,) * 40) for number in range(200)]
    text = markdown(*results)
    assert len(text.encode()) < 65_536
    assert "200 faults found" in text
    assert "cut short" in prose(text)
    assert "odd" not in prose(text)


def test_only_the_step_summary_is_appended_to(monkeypatch):
    assert markdown(SOUND) == markdown(SOUND)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(Path("summary.md").absolute()))
    assert markdown(FAULT).count("### equiv") == 2


@pytest.mark.parametrize("known", [False, True])
def test_the_faults_of_one_pass_stay_apart_in_every_format(known, capsys):
    results = [replace(FAULT, fault=fault, known=known) for fault in ("Pad MaxPool", "Pad Conv")]
    print_report(Report(results))
    write_html(Report(results), Path("page.html"))
    write_junit(Report(results), Path("junit.xml"))
    names = [case.get("name") for case in ElementTree.parse("junit.xml").iter("testcase")]
    assert names == ["p [cpu] Pad MaxPool", "p [cpu] Pad Conv"]
    page = Path("page.html").read_text(encoding="utf-8")
    assert 'id="finding-2"' in page
    for text in (capsys.readouterr().out, page, markdown(*results)):
        assert all(result.fault in text for result in results)


@pytest.mark.slow
def test_commands_add_to_the_step_summary():
    flags, environment = ("--providers", "cpu", "--markdown", "step"), os.environ | {"GITHUB_STEP_SUMMARY": "step"}
    run("compare", saved("a.onnx", RELU), saved("b.onnx", NO_RELU), *flags, env=environment)
    run("optimize", saved("c.onnx", NOP_RELU), "-o", "d.onnx", "--passes=eliminate_nop_relu", *flags, env=environment)
    _, compared, optimized = Path("step").read_text().split("### equiv")
    assert "in the original, and" in compared
    assert "wrote d.onnx: 3 -> 2 nodes" in optimized
