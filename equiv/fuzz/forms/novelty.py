"""Tells whether a form has anything that the earlier ones lacked."""

from collections.abc import Collection

from equiv.fuzz.forms.traits import Facet, Trait


class Novelty:
    """A form is new if it has a new trait, two that never met, or one without another that always came with it."""

    def __init__(self) -> None:
        self._alone: set[tuple[Trait, int]] = set()
        self._ever_with: dict[Trait, frozenset[Trait]] = {}
        self._always_with: dict[Trait, frozenset[Trait]] = {}

    def is_new(self, traits: Collection[Trait], rank: int) -> bool:
        crossed = _crossed(traits)
        return not self._alone.issuperset(_alone(traits, rank)) or any(
            not self._always_with.get(trait, crossed) <= crossed <= self._ever_with.get(trait, frozenset())
            for trait in crossed
        )

    def add(self, traits: Collection[Trait], rank: int) -> None:
        self._alone.update(_alone(traits, rank))
        for trait in (crossed := _crossed(traits)):
            self._ever_with[trait] = self._ever_with.get(trait, crossed) | crossed
            self._always_with[trait] = self._always_with.get(trait, crossed) & crossed


def _crossed(traits: Collection[Trait]) -> frozenset[Trait]:
    return frozenset(trait for trait in traits if trait.facet < Facet.RANK)


def _alone(traits: Collection[Trait], rank: int) -> list[tuple[Trait, int]]:
    """The same axis or shape means something else at each rank."""
    return [(trait, 0 if trait.facet is Facet.OPSET else rank) for trait in traits if trait.facet >= Facet.RANK]
