"""Which branch of the network each Gaussian belongs to."""

from enum import IntEnum


class Part(IntEnum):
    """Checkpoints store these numbers."""

    GROUND = 0
    BACKDROP = 1
    TERRAIN = 2


BRANCHES = {"ground": Part.TERRAIN, "terrain": Part.GROUND}
"""The part to hide in order to see each branch alone. Both keep the backdrop, so that their scores compare."""
