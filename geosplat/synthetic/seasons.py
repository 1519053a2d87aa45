"""The colours of the land through the year."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

Season = Literal["spring", "summer", "autumn"]


def colours(*codes: str) -> Float[np.ndarray, "n 3"]:
    """sRGB values from 0 to 1, from hexadecimal codes."""
    return np.array([list(bytes.fromhex(code)) for code in codes]) / 255


@dataclass(frozen=True, eq=False)
class Palette:
    """Every season has as many colours of each kind, so that a seed draws the same town in all of them."""

    grass: Float[np.ndarray, "1 3"]
    crops: Float[np.ndarray, "crops 3"]
    leaves: Float[np.ndarray, "leaves 3"]


PALETTES: dict[Season, Palette] = {
    "spring": Palette(
        grass=colours("6a9040"),
        crops=colours("d2c23e", "74a048", "8a6e50", "5c8c44", "98ac58", "84a450"),
        leaves=colours("78a044", "8cac4c", "5c8c3c", "6c9840", "4c7c3c", "80a850", "dcb4bc"),
    ),
    "summer": Palette(
        grass=colours("6c8842"),
        crops=colours("c8ac62", "bca458", "d0bc7c", "8c7454", "5c8040", "94a04c"),
        leaves=colours("527c34", "648838", "446c34", "74903c", "3c6434", "5c8040", "84943c"),
    ),
    "autumn": Palette(
        grass=colours("7c8446"),
        crops=colours("7c6248", "947854", "b8a470", "6c5844", "788848", "a89060"),
        leaves=colours("c08c30", "b0602c", "ccac3c", "7c8438", "984428", "5c7034", "a8983c"),
    ),
}
