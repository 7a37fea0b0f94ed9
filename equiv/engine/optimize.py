"""`optimize`: applies the passes that check out, and writes the result once it has been checked too."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from equiv.config import Config
from equiv.deadline import TimeEnded
from equiv.decide import is_fit_to_keep
from equiv.engine.compare import compare_models
from equiv.engine.events import Event, Written
from equiv.engine.ignored import ignored
from equiv.engine.model_check import ModelCheck
from equiv.engine.repair import repaired
from equiv.engine.request import one_source, pipelines_of, providers_of
from equiv.engine.subject import prepared, require_lossy, subject_of
from equiv.engine.timing import in_time
from equiv.graph.load import ModelSource, name_of, path_of
from equiv.graph.model import PROTOBUF_LIMIT, Model
from equiv.graph.save import require_savable, save
from equiv.graph.walk import all_nodes
from equiv.isolation.pool import Pool
from equiv.optimizers.spec import FAMILIES
from equiv.settings import Settings

_FOR_THE_FINAL_CHECK = 1 / 3  # of `--time`; without it, all that the passes were cleared for is lost


def optimize(pool: Pool, config: Config, target: str, out: Path, passes: str) -> Iterator[Event]:
    """The last results, whose pass is None, compare the final model with the original."""
    source = one_source(target)
    settings = replace(config.settings(path_of(source)), cross_provider=False)
    yield from in_time(pool, settings, _optimized(pool, config, settings, source, out, passes), name_of(source))


def _optimized(
    pool: Pool, config: Config, settings: Settings, source: ModelSource, out: Path, passes: str
) -> Iterator[Event]:
    unportable = [name for name, family in FAMILIES.items() if family.follows_provider]
    pipelines = pipelines_of(pool, passes, settings, left_out_of_all=unportable)
    require_lossy(settings, pipelines)
    yield from ignored("optimize", pool, config, [path_of(source)], pipelines)
    providers = providers_of(pool, settings)
    with pool.folder() as folder:
        start = subject_of(pool, source, folder, settings)
        subject = replace(start, leaves_the_time=True)  # for the final check to use up
        name, original, settings = start.name, start.model, start.settings
        require_savable(original, out, external_data=bool(original.data_files))
        workers = subject.budget.workers(subject.domain, pool.size)
        for_the_passes = settings.deadline.withholding(_FOR_THE_FINAL_CHECK)
        with pool.narrowed(workers):
            step = ModelCheck(pool, subject, workers)
            for index, pipeline in enumerate(pipelines):
                with pool.held_to(for_the_passes), suppress(TimeEnded):  # which the step then reports
                    step.triage(pipelines[index:])
                converts = pipeline.uses("convert")
                if converts:
                    pipeline = yield from repaired(pool, subject, pipeline, providers[0])
                with pool.held_to(for_the_passes):
                    results = yield from step.run([pipeline], providers, for_the_passes.share(len(pipelines) - index))
                kept = tuple(sorted(name for stage in pipeline.stages if converts for name in stage.off))
                yield from (replace(result, kept=kept) for result in results)
                if converts and not is_fit_to_keep(results, settings.strict):
                    return  # a model that is not converted is not what was asked for
                if is_fit_to_keep(results, settings.strict) and (better := step.optimized(pipeline, providers[0])):
                    start = replace(start, settings=replace(settings, lossy=True)) if converts else start
                    with pool.worker() as worker:
                        subject = replace(prepared(worker, name, better, settings), leaves_the_time=True)
                    step = ModelCheck(pool, subject, workers)
        final = yield from compare_models(pool, start, subject.model, providers)
        if is_fit_to_keep(final, settings.strict):
            save(subject.model, out, external_data=bool(original.data_files))
            is_one_file = not original.data_files and out.is_file() and subject.model.size() <= PROTOBUF_LIMIT
            sizes = (_size(original, path_of(source)), out.stat().st_size if is_one_file else subject.model.size())
            yield Written(str(out), (_count(original), _count(subject.model)), sizes)


def _size(model: Model, path: Path | None) -> int:
    return path.stat().st_size if path and path.suffix == ".onnx" and not model.data_files else model.size()


def _count(model: Model) -> int:
    return sum(1 for _ in all_nodes(model.proto.graph.node))
