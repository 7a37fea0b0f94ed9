"""Opens pages in headless Chromium, and listens over its DevTools pipe."""

import json
import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace

import pytest

import equiv
from equiv.graph.load import parse_text
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.report.html import write_html

pytestmark = pytest.mark.browser

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
DEADLINE_SECONDS = 90
HOSTILE = {
    "y": "<script>console.error(1)</script>",
    "t": "</text></svg></pre><img src=missing.png>",
    "p": "[/red]../../x",
    "x": "\"'>\n\x1b[31m",
}


class Tab:
    def __init__(self, process):
        self._process, self._calls, self._events, self._session = process, 0, [], {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")

    def open(self, path):
        self._call("Page.navigate", url=path.as_uri())
        while not self.evaluate("location.protocol == 'file:' && document.readyState == 'complete'"):
            pass
        # What is folded is not laid out, and so would load nothing.
        self.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        self.evaluate("new Promise(done => setTimeout(done, 500))")

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        return answer["result"].get("value")

    def requests(self):
        return [event["request"]["url"] for event in self._heard("Network.requestWillBeSent")]

    def complaints(self):
        events = self._heard("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
        return [json.dumps(event) for event in events]

    def _heard(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != self._calls:
            self._events.append(answer)
        assert "result" in answer, answer
        return answer["result"]

    def _receive(self):
        message = bytearray()
        while (byte := self._process.stdout.read(1)) != b"\0":
            assert byte, "Chromium ended, or ran out of time"
            message += byte
        return json.loads(message)


@pytest.fixture
def tab(tmp_path):
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert browser, f"none of {', '.join(BROWSERS)} is on PATH"
    flags = [*FLAGS, f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", browser, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:

        def stop():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        watchdog = threading.Timer(DEADLINE_SECONDS, stop)
        watchdog.start()
        try:
            yield Tab(process)
        finally:
            watchdog.cancel()
            stop()


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    model = parse_text("""
        g (float[1,1,2,2] x) => (float[1,1,2,2] y) <int64[8] p = {0,0,1,1,0,0,1,1}> {
            t = Pad(x, p)
            y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t)
        }""")
    model.graph.name = "</title><img src=missing.png>"
    model = renamed(Model(model, folder), HOSTILE).proto
    report = equiv.check(model, "fuse_pad_into_pool,eliminate_nop_dropout", providers="cpu", jobs=1, out=folder)
    write_html(replace(report, errors=list(HOSTILE.values())), folder / "report.html")
    return folder / "report.html"


def test_the_page_opens_with_no_console_error_and_no_request(page, tab):
    tab.open(page)
    assert tab.complaints() == []
    assert tab.requests() == [page.as_uri()]
    assert tab.evaluate("document.querySelectorAll('script, img').length") == 0
    assert HOSTILE["y"] in tab.evaluate("[...document.querySelectorAll('.graph text')].map(text => text.textContent)")
    assert tab.evaluate("document.querySelectorAll('.finding .graph, .finding .plot').length") == 3
    assert tab.evaluate("document.querySelectorAll('.changes .graph').length") == 2
    # The policy admits the style sheet by its hash alone.
    assert tab.evaluate("getComputedStyle(document.querySelector('.pair')).display") == "grid"


def test_an_error_and_a_request_would_be_noticed(tab, tmp_path):
    control = tmp_path / "control.html"
    control.write_text("<script>console.error('logged'); nonesuch()</script><img src=missing.png>")
    tab.open(control)
    assert tab.requests() == [control.as_uri(), (tmp_path / "missing.png").as_uri()]
    for sign in ("logged", "nonesuch is not defined", "ERR_FILE_NOT_FOUND"):
        assert any(sign in complaint for complaint in tab.complaints())


def test_the_policy_would_stop_markup_that_got_through(page, tab, tmp_path):
    spoiled = tmp_path / "spoiled.html"
    markup = "<main><script>document.title = 'ran'</script>"
    spoiled.write_text(page.read_text(encoding="utf-8").replace("<main>", markup), encoding="utf-8")
    tab.open(spoiled)
    assert tab.evaluate("document.title") == "equiv: 1 fault found"
    assert any("Content Security Policy" in complaint for complaint in tab.complaints())
