"""What users may choose about an export."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExportOptions:
    """Options of the formats. One that does not apply to the chosen format is refused."""

    crs: str | None = None
    """ortho, dsm, laz: the coordinate system, such as EPSG:2154. By default the local UTM zone."""
    resolution: float | None = None
    """ortho, dsm: a pixel's side in metres, or in the input's unit for a local scene. By default the photos' own."""
    include_inferred: bool = False
    """ortho, dsm, laz: add what was not seen or measured, with a layer that marks it."""
    hide_invented: bool = False
    """ply, spz, 3dtiles, dataset: leave out the invented Gaussians, such as the horizon and the sky."""
    geoid_height: float | None = None
    """3dtiles: metres from the ellipsoid up to the scene's height datum. By default looked up for that datum."""
