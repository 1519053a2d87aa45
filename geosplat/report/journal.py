"""What a run has said and how long it took, kept in its folder so that a resumed run can go on with it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from geosplat.files import written_whole
from geosplat.progress import Stage, say

FILE = "journal.json"
FORMAT_VERSION = 1
SETTING_UP = "Setting up"
READING = "Reading the input"


def write(run: Path, journal: Stage) -> None:
    with written_whole(run / FILE) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, "journal": asdict(journal)}, indent=1), "utf-8")


def earlier_stages(run: Path) -> list[Stage]:
    """Those of a run that is being resumed. Training needs none, so a missing or damaged file is no error."""
    try:
        saved = json.loads((run / FILE).read_bytes())
        if saved["version"] != FORMAT_VERSION:
            raise ValueError(f"it has format {saved['version']}")
        return _stage_from(saved["journal"]).stages
    except (OSError, ValueError, KeyError, TypeError) as error:
        say(f"The report will lack the earlier stages, as {run / FILE} cannot be read ({error}).")
        return []


def said_by_priors(journal: Stage) -> list[str]:
    """All that a new run said before training, other than about its input."""
    events = [event for stage in journal.stages if stage.title == SETTING_UP for event in stage.events]
    return list(Stage("", events=[e for e in events if isinstance(e, str) or e.title != READING]).lines())


def _stage_from(saved: dict[str, Any]) -> Stage:
    events = [event if isinstance(event, str) else _stage_from(event) for event in saved["events"]]
    return Stage(str(saved["title"]), float(saved["seconds"]), events)
