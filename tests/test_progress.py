from concurrent.futures import ThreadPoolExecutor

import pytest

from geosplat import progress
from geosplat.progress import Stage, recorded, say, stage


def test_a_record_keeps_lines_and_times_in_their_stages(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress.time, "perf_counter", lambda: now[0])
    say("before")
    with recorded(Stage("Run")) as run:
        now[0] = 1.0
        with stage("Stereo"), ThreadPoolExecutor(1) as worker:
            now[0] = 3.5
            worker.submit(say, "from a thread").result()
            assert run.seconds == 3.5
        say("last")
    say("after")
    assert list(run.lines()) == ["from a thread", "last"]
    assert [(inner.title, inner.seconds, inner.events) for inner in run.stages] == [("Stereo", 2.5, ["from a thread"])]
    assert capsys.readouterr().out == "before\nStereo ...\nfrom a thread\nStereo: done in 2.5 s\nlast\nafter\n"


def test_a_failed_stage_is_closed_without_claiming_success(capsys):
    with recorded(Stage("Run")) as run:
        with pytest.raises(ValueError, match="no"), stage("Stereo"):
            raise ValueError("no")
        say("going on")
    assert run.events[-1] == "going on"
    assert "done" not in capsys.readouterr().out
