"""`equiv.check`, `equiv.check_export`, `equiv.compare` and `equiv.prove`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from equiv.config import find_config
from equiv.engine import check as checking
from equiv.engine import compare as comparing
from equiv.engine import prove as proving
from equiv.engine.events import collect
from equiv.engine.export import collect_export
from equiv.errors import EquivError
from equiv.graph.load import ModelSource
from equiv.isolation.pool import Pool, warm_pool
from equiv.optimizers.spec import PassSpec
from equiv.report.wording import for_python, keywords_in_errors
from equiv.verdict import Report


def check(model: ModelSource | Sequence[ModelSource], passes: PassSpec = "all", **options: Any) -> Report:
    """Applies each pass to the model, and compares the result with the original.

    `model` is a path, a folder, a ModelProto or ONNX text, or a list of them. `passes` is a spec as on the command
    line, a function, or a list of both; a function runs in this process. `options` are the command line's, such as
    `examples=20` or `dims={"batch": (1, 4)}`. Raises EquivError for what would be exit 2.
    """
    with keywords_in_errors():
        config = find_config(options)
        settings = config.settings()
        with Pool(settings.jobs) as pool:
            targets: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
            report = collect(checking.check(pool, config, targets, passes), settings).report
    report = for_python(report, stacklevel=2)
    if report.exit_code == 2:
        raise EquivError("\n".join(report.errors))
    return report


def check_export(module: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None, **options: Any) -> Report:
    """Exports a `torch.nn.Module`, checks the result, and names the first stage that breaks it.

    `options` are equiv's own, and any others go to `torch.onnx.export`.
    """
    with keywords_in_errors():
        report = collect_export(module, args, kwargs, options, find_config).report
    return for_python(report, stacklevel=2)


def prove(rule: Any, **options: Any) -> Report:
    """Proves or refutes a rewrite rule in each form of its pattern.

    `rule` is an onnxscript rule, a rule set, a spec as on the command line, or a list of those.
    """
    with keywords_in_errors():
        config = find_config(options)
        settings = config.settings()
        with Pool(settings.jobs) as pool:
            report = collect(proving.prove(pool, config, rule), settings).report
    return for_python(report, stacklevel=2)


def compare(
    original: ModelSource | Callable[..., Any], optimized: ModelSource | Callable[..., Any], **options: Any
) -> Report:
    """Compares two models.

    The original may also be a function of NumPy arrays or an estimator, either side a `torch.nn.Module` or an
    `ExportedProgram`, and the second an `ONNXProgram`.
    """
    with keywords_in_errors():
        config = find_config(options)
        report = collect(comparing.compare(warm_pool(), config, original, optimized), config.settings()).report
    return for_python(report, stacklevel=2)
