"""The models that ship with equiv."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from equiv.errors import unknown_name

PREFIX = "corpus:"


@dataclass(frozen=True)
class CorpusModel:
    """It can be given wherever a model's path can."""

    name: str
    why: str
    tags: tuple[str, ...]
    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return PREFIX + self.name


def corpus(selector: str = "") -> list[CorpusModel]:
    """Every corpus model, or those with this name, group or tag."""
    models = _all()
    if selector in ("", "all"):
        return list(models)
    if chosen := [model for model in models if selector in _handles(model)]:
        return chosen
    raise unknown_name("corpus model, group or tag", selector, (name for model in models for name in _handles(model)))


def _handles(model: CorpusModel) -> tuple[str, ...]:
    return (model.name, *model.name.split("/"), *model.tags)


@cache
def _all() -> tuple[CorpusModel, ...]:
    models = []
    for path in sorted(Path(str(resources.files("equiv.corpus"))).glob("*/*.onnxtxt")):
        header = dict(re.findall(r"^# (why|tags): (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE))
        tags = tuple(tag.strip() for tag in header["tags"].split(","))
        models.append(CorpusModel(f"{path.parent.name}/{path.stem}", header["why"], tags, path))
    return tuple(models)
