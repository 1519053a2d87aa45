"""The changes of pose that are considered for each station."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from crossview_ns.priors.shots import AZIMUTHS

AZIMUTH_STRIDE = 4
TURN_STEP = 2 * np.pi * AZIMUTH_STRIDE / AZIMUTHS
_MOST_STEPS = 14
_REACH = 2.0
"""In expected errors."""


@dataclass(frozen=True, eq=False)
class Lattice:
    """Shifts on a square grid, and turns. Arrays over it are indexed by turn, row (north first) and column."""

    position_error_m: float
    heading_error: float
    """In radians."""

    @property
    def step_m(self) -> float:
        return max(0.5, _REACH * self.position_error_m / _MOST_STEPS)

    @property
    def steps(self) -> int:
        """On each side of no shift."""
        return int(np.ceil(_REACH * self.position_error_m / self.step_m))

    @cached_property
    def turn_steps(self) -> Int[np.ndarray, " turns"]:
        most = int(np.ceil(min(_REACH * self.heading_error, np.pi) / TURN_STEP))
        return np.arange(-most, most + 1)

    @cached_property
    def shifts_m(self) -> Float[np.ndarray, "shifts 2"]:
        return square_of_offsets(self.steps, self.step_m).reshape(-1, 2)

    @cached_property
    def changes(self) -> Float[np.ndarray, "changes 3"]:
        """East and north in metres, and the clockwise turn in radians."""
        turns = np.repeat(self.turn_steps * TURN_STEP, len(self.shifts_m))
        return np.column_stack([np.tile(self.shifts_m, (len(self.turn_steps), 1)), turns])

    @cached_property
    def surprise(self) -> Float[np.ndarray, " changes"]:
        """The negative log-likelihood of each change, before any picture is looked at."""
        spread = np.array([self.position_error_m, self.position_error_m, self.heading_error])
        return ((self.changes / spread) ** 2).sum(axis=1) / 2


def square_of_offsets(steps: int, step_m: float) -> Float[np.ndarray, "rows columns 2"]:
    """East and north at each pixel of a north-up picture, about its middle pixel."""
    line = np.arange(-steps, steps + 1) * step_m
    return np.stack(np.meshgrid(line, -line), axis=-1)
