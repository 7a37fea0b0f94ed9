"""Says by name what became of the user's samples."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from equiv.decide import findings_in, worst_of
from equiv.errors import EquivError
from equiv.inputs.domain import Domain
from equiv.inputs.origins import contents_of
from equiv.inputs.samples import by_cause, some_of
from equiv.ledger import Ledger, Obligation
from equiv.search.task import Task
from equiv.settings import Settings
from equiv.text import counted


def with_rejections(ledger: Ledger, task: Task, complaints: Mapping[int, str]) -> Ledger:
    """`complaints` are the original's, by the sample's place. Raises EquivError if no sample is left."""
    names = task.domain.sample_names
    if not (complaints and names):
        return ledger
    causes = by_cause((names[at], complaint) for at, complaint in complaints.items())
    if len(complaints) < len(names):
        return replace(ledger, rejected_samples=f"the original rejects {counted(len(complaints), 'sample')}: {causes}")
    message, provider = f"the original rejects every sample: {causes}", (task.original_runtime or task.runtime).provider
    if provider.name == "cpu" or task.settings.providers == (provider.name,):
        raise EquivError(message)
    return replace(ledger, obligations=(*ledger.obligations, Obligation.unless(message)))  # another may take them


def sample_notes(ledger: Ledger, domain: Domain, settings: Settings) -> Iterator[str]:
    """Those that hold whatever the verdict is."""
    if ledger.rejected_samples:
        yield ledger.rejected_samples
    findings = findings_in(ledger, settings) if domain.sample_names else []
    worst = worst_of(findings)
    if not worst.differs:
        return
    # A converted layer is judged only until it fails, and names that sample itself.
    alike = (f.observation for f in findings if f.is_as_severe_as(worst) and not (f.observation.part and ledger.layers))
    witnesses = {contents_of(observation.feeds) for observation in alike if observation.feeds}
    samples = zip(domain.sample_names, domain.samples, strict=True)
    if names := [name for name, feeds in samples if contents_of(feeds) in witnesses]:
        yield f"it shows on {counted(len(names), 'sample')}: {some_of(names)}"
