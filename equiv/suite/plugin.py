"""Follows a pytest run: tells the recorder whose calls it hears, and fails the tests that made a wrong pair."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from equiv.isolation.pool import Pool
from equiv.report.baseline import Baseline
from equiv.suite.checker import Checker
from equiv.suite.journal import Closing, Entry, Journal
from equiv.suite.outcome import Outcome, concluded, with_known
from equiv.suite.patches import Patches
from equiv.suite.recorder import Recorder, Tape
from equiv.suite.request import Request
from equiv.suite.summary import failure_text, summary_lines
from equiv.suite.watched import TOOLS

_MARK = "equiv_skip"
_JOURNAL = "equiv_journal"  # the key under which an xdist worker is told the shared folder
_OUTSIDE_TESTS = "conftest.py or a plugin"


class SuitePlugin:
    def __init__(self, request: Request) -> None:
        """From here on calls are recorded, since a conftest.py may make some before pytest is configured."""
        self._request, self._settings = request, request.settings
        self._baseline = None
        if request.baseline:
            self._baseline = Baseline(request.baseline, may_be_absent=request.updates_the_baseline)
        self._pool = Pool(1)
        self._loose = [Tape(_OUTSIDE_TESTS)]  # of calls that belong to no test
        self._recorder = Recorder(self._pool.scratch, self._loose[0], request.max_mb)
        others = [watched for watched in request.watched if str(watched) not in map(str, TOOLS)]
        self._patches = Patches([*TOOLS, *others], self._recorder.wrap)
        self._patches.install()
        self._test = Tape("")
        self._has_a_phase_ended = False
        # The fixtures that outlive a test and are set up now, and the entries of those that have been judged.
        self._shared: dict[pytest.FixtureDef[Any], Tape] = {}
        self._shared_entries: dict[Tape, list[Entry]] = {}
        self._used_by_marked_tests: set[Tape] = set()
        self._outcome: Outcome | None = None
        self._lost_a_process = False

    def close(self) -> None:
        self._patches.remove()
        self._pool.close()

    def configure(self, config: pytest.Config) -> None:
        handed_over = getattr(config, "workerinput", {}).get(_JOURNAL)
        self._is_in_charge = handed_over is None
        self._journal = Journal(Path(handed_over or self._pool.scratch / "journal"))
        self._journal.folder.mkdir(exist_ok=True)
        self._checker = Checker(self._pool, self._settings, self._journal)
        settings = self._settings
        if self._is_in_charge and (settings.providers != ("all",) or settings.provider_options or settings.custom_ops):
            self._checker.providers()  # one that is named and does not work is a usage error

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not node.gateway.spec.popen:
            raise pytest.UsageError("equiv: --equiv needs xdist's workers to run on this machine")
        node.workerinput[_JOURNAL] = str(self._journal.folder)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        self._lost_a_process = self._lost_a_process or error is not None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        self._patches.catch_up()
        tape = Tape(f"the import of {collector.nodeid or collector.name}")
        with self._recorder.onto(tape):
            report = yield
        if tape.rewrites:
            tape.is_skipped = collector.get_closest_marker(_MARK) is not None  # a module's marks are known only now
            self._loose.append(tape)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._patches.catch_up()
        self._pool.warm_up(1)  # before a test can change the environment that the worker inherits
        self._test = Tape(item.nodeid, is_skipped=item.get_closest_marker(_MARK) is not None)
        with self._recorder.onto(self._test):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: "pytest.FixtureDef[Any]", request: Any) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        # Its name does not depend on which test came first, so a baseline holds for any order.
        place = request.node.nodeid or fixturedef.baseid
        tape = Tape(f"the fixture {fixturedef.argname}" + (f" of {place}" if place else ""))
        self._shared[fixturedef] = tape
        with self._recorder.onto(tape):
            return (yield)

    def pytest_fixture_post_finalizer(self, fixturedef: "pytest.FixtureDef[Any]") -> None:
        tape = self._shared.pop(fixturedef, None)
        if tape is None:
            return
        self._shared_entries.pop(tape, None)
        if tape.rewrites:  # no test has answered for them
            tape.is_skipped = tape in self._used_by_marked_tests
            self._loose.append(tape)

    def _phase(self) -> Generator[None, None, None]:
        """Subtests have reports of their own, in the middle of a phase. The finding belongs in the test's."""
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            self._has_a_phase_ended = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        has_ended, self._has_a_phase_ended = self._has_a_phase_ended, False
        if not has_ended or (report.when == "setup" and report.passed):  # the test itself is still to run
            return report
        entries = self._checker.entries_of(self._test)
        if report.when != "teardown":
            entries += self._of_shared_fixtures(item)
        entries = [_of_a_test(entry, item.nodeid) for entry in entries]
        self._journal.enter(entries)
        if (failures := self._failures(entries)) and not self._request.updates_the_baseline:
            _fail(report, failure_text(failures))
        return report

    def _of_shared_fixtures(self, item: pytest.Item) -> list[Entry]:
        entries: list[Entry] = []
        # Unlike the item's, the request's names include those of `getfixturevalue`.
        names = getattr(getattr(item, "_request", None), "fixturenames", ())
        for fixture, tape in self._shared.items():
            if fixture.argname not in names:
                continue
            if self._test.is_skipped:
                self._used_by_marked_tests.add(tape)
                continue
            if tape not in self._shared_entries:
                self._shared_entries[tape] = self._checker.entries_of(tape)
            entries += self._shared_entries[tape]
        return entries

    def _failures(self, entries: Sequence[Entry]) -> list[Entry]:
        if self._baseline:
            entries = with_known(entries, self._baseline, self._settings)
        return [entry for entry in entries if entry.result.fails(self._settings.strict) and not entry.result.known]

    @pytest.hookimpl(trylast=True)  # the last fixtures are torn down first
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.option.collectonly:
            return
        is_interrupted = session.exitstatus in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)
        for tape in () if is_interrupted else self._loose:
            self._journal.enter([replace(entry, has_a_test=False) for entry in self._checker.entries_of(tape)])
        problems = {str(watched): problem for watched, problem in self._patches.problems().items()}
        if session.config.pluginmanager.has_plugin("dsession"):  # it imports no test, so it cannot tell what they find
            problems = {}
        self._journal.close(Closing(problems, frozenset(map(str, self._recorder.called)), self._checker.seconds))
        if self._is_in_charge:
            is_stopped = bool(session.shouldfail or session.shouldstop)
            self._conclude(session, is_partial=is_interrupted or is_stopped or self._lost_a_process)

    def _conclude(self, session: pytest.Session, *, is_partial: bool) -> None:
        self._outcome = concluded(self._journal, self._request, self._baseline, is_partial=is_partial)
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return
        if any(not entry.has_a_test for entry in self._failures(self._outcome.entries)):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif self._outcome.report.errors:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if self._outcome is None:
            return
        terminalreporter.section("equiv")
        for text, is_loud in summary_lines(self._outcome, is_verbose=config.option.verbose > 0):
            terminalreporter.line(text, red=is_loud, bold=is_loud)


def _of_a_test(entry: Entry, test: str) -> Entry:
    return replace(entry, judgement=replace(entry.judgement, result=replace(entry.result, test=test)))


def _fail(report: pytest.TestReport, text: str) -> None:
    if hasattr(report, "wasxfail"):
        report.outcome = "skipped"  # which, with that attribute, is an expected failure
        report.sections.append(("equiv", text))
    elif report.failed:  # its own failure stays as it is
        report.sections.append(("equiv", text))
    else:
        report.outcome, report.longrepr = "failed", text
