"""Makes a failing input as small and plain as it can be while it still fails."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from equiv.inputs.constrain import allows
from equiv.inputs.domain import Domain, Role, completed
from equiv.inputs.expand import Example, expand
from equiv.inputs.hints import Hints
from equiv.tolerance import Array, Feeds, is_float, is_integer

_FEW = 8


class _Spent(Exception):
    pass


class Shrinker:
    def __init__(self, feeds: Feeds, domain: Domain, fails: Callable[[Feeds], bool], tries: int) -> None:
        self.feeds, self._domain, self._fails, self._tries = feeds, domain, fails, tries

    def shrink(self, example: Example | None = None, hints: Hints | None = None) -> Feeds:
        """With the example that made the input, smaller ones are also made afresh from its recipe."""
        try:
            for port in self._domain.ports:
                if port.has_default and port.name in self.feeds:
                    self._attempt({name: value for name, value in self.feeds.items() if name != port.name})
            for name in (name for name, size in self._domain.sizes.items() if size.free):
                self._shrink_dimension(name, example, hints or Hints())
            for step in (self._zero_out, self._round):
                for name, value in list(self.feeds.items()):
                    numeric = isinstance(value, np.ndarray) and (is_float(value.dtype) or is_integer(value.dtype))
                    if numeric and self._domain.values[name].role not in (Role.SHAPE, Role.LENGTH):
                        step(name)
        except _Spent:
            pass
        return self.feeds

    def _attempt(self, feeds: Feeds) -> bool:
        changed = [name for name, value in feeds.items() if value is not self.feeds.get(name)]
        if not all(allows(self._domain.values[n], feeds[n]) for n in changed if isinstance(feeds[n], np.ndarray)):
            return False
        if not self._tries:
            raise _Spent
        self._tries -= 1
        if failed := self._fails(feeds):
            self.feeds = feeds
        return failed

    def _point(self) -> dict[str, int]:
        point = {name: size.low for name, size in self._domain.sizes.items()}
        for port in self._domain.ports:
            if isinstance(value := self.feeds.get(port.name), np.ndarray):
                point |= {dim: n for dim, n in zip(port.shape or (), value.shape, strict=False) if isinstance(dim, str)}
        return point

    def _shrink_dimension(self, name: str, example: Example | None, hints: Hints) -> None:
        size = self._domain.sizes[name]
        passing, wanted = -1, 0  # in steps above the least size
        while (steps := (self._point()[name] - size.low) // size.step) > passing + 1:
            point = completed(self._point() | {name: size.low + wanted * size.step}, self._domain.sizes)
            if any(map(self._attempt, self._resized(point, example, hints))):
                passing, steps = -1 if wanted <= 2 else passing, wanted
            else:
                passing = wanted
            wanted = 1 if passing == 0 else (passing + steps + 1) // 2 if passing >= 0 else 0
            if wanted >= steps:
                return

    def _resized(self, point: Mapping[str, int], example: Example | None, hints: Hints) -> Iterator[Feeds]:
        if not any(values.extents for values in self._domain.values.values()):
            for from_the_end in (False, True):
                yield {
                    port.name: _cropped(self.feeds[port.name], port.shape, point, from_the_end)
                    for port in self._domain.ports
                    if port.name in self.feeds
                }
        if example is not None and example.sample is None:
            fresh = expand(replace(example, point={**example.point, **point}), self._domain, hints)
            yield {name: fresh[name] for name in self.feeds if name in fresh}

    def _set(self, name: str, where: Array, values: object) -> bool:
        array = self.feeds[name].copy()
        array.reshape(-1)[where] = values
        return array.tobytes() == self.feeds[name].tobytes() or self._attempt(self.feeds | {name: array})

    def _zero_out(self, name: str) -> None:
        plain = 1 if self._domain.values[name].role in (Role.MASK, Role.DIVISOR) else 0
        flat = self.feeds[name].reshape(-1)
        pending, stuck = [np.flatnonzero((flat != plain) | np.signbit(flat.astype(float)))], 0
        while pending and stuck < _FEW:
            chunk = pending.pop()
            if not self._set(name, chunk, plain):
                stuck += chunk.size == 1
                pending += np.array_split(chunk, 2) if chunk.size > 1 else []

    def _round(self, name: str) -> None:
        flat = self.feeds[name].reshape(-1).astype(np.float64)
        places = np.flatnonzero(np.isfinite(flat) & (flat != 0))
        for where in np.split(places, places.size) if 0 < places.size <= _FEW else [places]:
            values = flat[where]
            unit = 10.0 ** np.floor(np.log10(np.abs(values)))
            roundings = (
                np.sign(values),
                np.sign(values) * unit,
                *(np.round(values / unit, n) * unit for n in (0, 1, 2)),
            )
            with np.errstate(all="ignore"):
                any(self._set(name, where, rounded.astype(self.feeds[name].dtype)) for rounded in roundings)


def _cropped(
    value: object, shape: tuple[int | str, ...] | None, point: Mapping[str, int], from_the_end: bool
) -> object:
    if not isinstance(value, np.ndarray) or not shape:
        return value
    sizes = [point[dim] if isinstance(dim, str) else dim for dim in shape]
    window = (
        slice(have - size, None) if from_the_end else slice(size) for have, size in zip(value.shape, sizes, strict=True)
    )
    return value[tuple(window)].copy()
