"""Finds the slices behind a list of indices, and the groups in which they repeat."""

from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]

ABSENT = -1  # In place of an index: another part of a join fills this element.
MOST_RUNS = 6
LONGEST_INTERLEAVING = 4


@dataclass(frozen=True)
class Run:
    """result[start::step] = source[source_start::source_step], for `count` elements."""

    start: int
    step: int
    source_start: int
    source_step: int
    count: int


@dataclass(frozen=True)
class Pattern:
    is_shared: bool  # All groups read the whole source, and not each its own part.
    runs: tuple[Run, ...]  # None are needed to repeat a single element.


@cache
def divisors(number: int) -> frozenset[int]:
    candidates = np.arange(1, number + 1)
    return frozenset(candidates[number % candidates == 0].tolist())


def patterns_by_groups(indices: Indices, source_size: int) -> dict[int, Pattern]:
    """Each number of groups that all take the same few slices, with those slices."""
    return cached_patterns(indices.tobytes(), source_size)


@cache
def cached_patterns(stored: bytes, source_size: int) -> dict[int, Pattern]:
    indices = np.frombuffer(stored, dtype=np.int64)
    found = {
        groups: pattern_of(indices.reshape(groups, -1), source_size)
        for groups in divisors(indices.size)
    }
    return {groups: pattern for groups, pattern in found.items() if pattern}


def pattern_of(rows: Indices, source_size: int) -> Pattern | None:
    groups, first = len(rows), rows[0]
    width = source_size // groups
    own_parts = np.where(first == ABSENT, ABSENT, first + width * np.arange(groups)[:, None])
    is_grouped = source_size % groups == 0 and first.max() < width and (rows == own_parts).all()
    if not is_grouped and not (rows == first).all():
        return None
    if (width if is_grouped else source_size) == 1 and (first == 0).all():
        return Pattern(not is_grouped, ())
    ways = [runs_at(first, step) for step in range(1, LONGEST_INTERLEAVING + 1)]
    runs = min(ways, key=len)
    return Pattern(not is_grouped, tuple(runs)) if len(runs) <= MOST_RUNS else None


def runs_at(indices: Indices, step: int) -> list[Run]:
    """It gives up once there are too many."""
    runs: list[Run] = []
    for offset in range(step):
        places = np.arange(offset, len(indices), step)
        places = places[indices[places] != ABSENT]
        while len(places) and len(runs) <= MOST_RUNS:
            sources = indices[places]
            source_step = max(int(sources[1] - sources[0]), 1) if len(places) > 1 else 1
            goes_on = (np.diff(places) == step) & (np.diff(sources) == source_step)
            count = len(places) if goes_on.all() else int(goes_on.argmin()) + 1
            runs.append(Run(int(places[0]), step, int(sources[0]), source_step, count))
            places = places[count:]
    return runs
