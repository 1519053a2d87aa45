"""Writing `report.html`: one file with no scripts and no links, whose size does not grow with the run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from statistics import fmean

import jinja2
import torch

from geosplat.files import written_whole
from geosplat.gaussians import Origin
from geosplat.overview import ORIGIN_KEYS, Key
from geosplat.progress import Stage
from geosplat.report.contents import Run, pictured
from geosplat.report.journal import said_by_priors
from geosplat.report.pictures import DEPTH_COLOURS, PICTURE_PX, DepthMap, data_url
from geosplat.report.plan import COVERAGE_KEYS, Plan

FILE = "report.html"
MOST_ROWS = 1000
_MOST_LINES = 100


@torch.no_grad()
def write_report(run: Run, folder: Path) -> Path:
    found = run.scene.found if run.scene else ()
    counts = torch.bincount(run.origins, minlength=len(Origin)).tolist()
    score_names = list(run.held_out[0].scores) if run.held_out else []
    page = _template().render(
        run=run,
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        unit="m" if run.frame.origin else "units",
        plan=Plan.of(run),
        plan_px=PICTURE_PX,
        coverage_keys=COVERAGE_KEYS,
        origin_shares=[(ORIGIN_KEYS[origin], counts[origin] / max(sum(counts), 1)) for origin in Origin],
        georeference=_georeference(run, found),
        found=found,
        priors=said_by_priors(run.journal),
        mean_scores={name: fmean(view.scores[name] for view in run.held_out) for name in score_names},
        depth_maps=[
            (run.names[index], DepthMap.of(run.view(index), run.gaussians, run.frame.scale))
            for index in pictured(len(run.cameras))
        ],
        depth_ramp=", ".join(Key("", tuple(colour)).css for colour in DEPTH_COLOURS[::15]),
        photos=_photos(run),
        left_out=run.scene.left_out if run.scene else (),
        stages=list(_outline(run.journal)),
        seconds=sum(stage.seconds for stage in run.journal.stages),
        most_rows=MOST_ROWS,
    )
    with written_whole(folder / FILE) as draft:
        # File names need not be valid Unicode.
        draft.write_text(page, "utf-8", errors="backslashreplace")
    return folder / FILE


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(duration=_duration, figure=_figure, data_url=data_url, abridged=_abridged)
    return environment.from_string((files("geosplat.report") / "page.html").read_text("utf-8"))


def _georeference(run: Run, found: Sequence[str]) -> dict[str, str]:
    origin = run.frame.origin
    if origin is None:
        return {}
    from geosplat.geo.geodesy import utm_crs

    crs = utm_crs(origin)
    residuals = " ".join(line for line in found if "residual" in line.lower())
    return {
        "Origin": f"latitude {origin.latitude_deg:.7f}°, longitude {origin.longitude_deg:.7f}°, "
        f"height {origin.height_m:.2f} m",
        "Frame": "East-north-up metres about the origin, on WGS 84",
        "CRS of map exports": f"{crs.name} ({crs.srs})",
        "Height datum": origin.height_datum,
        "Residual": residuals or "None was reported, so the place is as accurate as the input's.",
    }


def _photos(run: Run) -> list[tuple[str, str, str]]:
    """The file, use and working size of each."""
    if run.scene is None:
        listed = [(name, True, camera) for name, camera in zip(run.names, run.cameras, strict=True)]
    else:
        listed = [(str(view.original.path), view.trains, view.camera) for view in run.scene.views]
    return [
        (name, "Training" if trains else "Held out", f"{camera.width} × {camera.height}")
        for name, trains, camera in listed
    ]


def _outline(stage: Stage, depth: int = 0) -> Iterator[tuple[int, Stage]]:
    """The stages within one, each with its depth."""
    for inner in stage.stages:
        yield depth, inner
        yield from _outline(inner, depth + 1)


def _abridged(lines: Sequence[str]) -> Sequence[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    half = _MOST_LINES // 2
    return [*lines[:half], f"… {len(lines) - 2 * half:,} more lines …", *lines[-half:]]


def _figure(number: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02d} s" if minutes < 100 else f"{minutes // 60} h {minutes % 60:02d} min"
