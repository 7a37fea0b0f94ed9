"""A file of known findings, so that only new ones fail a run."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from equiv.errors import EquivError, brief
from equiv.files import write_text
from equiv.verdict import Report, Result, Verdict

BASELINE_VERSION = 1
_KEYS = ("model", "pass", "provider", "verdict", "kind")


class Entry(NamedTuple):
    model: str
    pass_: str | None
    provider: str
    verdict: str
    kind: str | None


class Baseline:
    def __init__(self, path: Path, *, may_be_absent: bool = False) -> None:
        self._path = path
        self._entries = set() if may_be_absent and not path.exists() else self._read()

    def applied(self, report: Report) -> Report:
        found = self._findings(report)
        results = [replace(result, known=self._entry(result) in found & self._entries) for result in report.results]
        gone = sorted(self._checked(report) - found, key=str)
        return replace(report, results=results, fixed=[" ".join(filter(None, entry)) for entry in gone])

    def update(self, report: Report) -> None:
        """Entries for what this run did not check are kept."""
        self._entries = self._entries - self._checked(report) | self._findings(report)
        listed = [dict(zip(_KEYS, entry, strict=True)) for entry in sorted(self._entries, key=str)]
        write_text(self._path, json.dumps({"version": BASELINE_VERSION, "findings": listed}, indent=1) + "\n")

    def _findings(self, report: Report) -> set[Entry]:
        moving = (r for r in report.results if r.fails(report.strict) or r.verdict is Verdict.INCONCLUSIVE)
        return set(map(self._entry, moving))

    def _checked(self, report: Report) -> set[Entry]:
        checked = {self._entry(result)[:3] for result in report.results if result.verdict is not Verdict.SKIPPED}
        return {
            entry for entry in self._entries if entry[:3] in checked and (report.strict or entry.verdict != "drift")
        }

    def _entry(self, result: Result) -> Entry:
        model = result.model
        if Path(model).exists():  # so that the file holds from any working folder
            model = Path(os.path.relpath(model, self._path.absolute().parent)).as_posix()
        result = replace(result, pass_=result.pass_ and re.sub(r"(^|\+)\./", r"\1", result.pass_))
        # Which of a pass's faults the fuzzer meets first is chance.
        if result.graphs is not None and result.verdict is not Verdict.INCONCLUSIVE:
            return Entry(
                model, result.pass_, result.provider, "guilty" if result.fails(strict=True) else "cleared", None
            )
        return Entry(model, result.pass_, result.provider, str(result.verdict), result.kind and str(result.kind))

    def _read(self) -> set[Entry]:
        try:
            document = json.loads(self._path.read_bytes())
            if document["version"] > BASELINE_VERSION:
                raise EquivError(f"{self._path}: baseline version {document['version']} is newer than this equiv reads")
            return {Entry(*(entry[key] and str(entry[key]) for key in _KEYS)) for entry in document["findings"]}
        except FileNotFoundError:
            raise EquivError(f"{self._path}: no such baseline; create it with --update-baseline") from None
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else brief(error)
            raise EquivError(f"{self._path}: cannot read the baseline: {cause}") from None
