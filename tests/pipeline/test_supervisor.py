import os
import time
from itertools import accumulate
from pathlib import Path

import psutil
import pytest

from stripscan.pipeline.control import Control
from stripscan.pipeline.errors import UserError
from stripscan.pipeline.inline import run_inline
from stripscan.pipeline.settings import RuntimeSettings
from stripscan.pipeline.supervisor import run_processes
from tests.pipeline.toy import GRAPH, Config, Note, Total, values_of


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts the toy graph, and checks afterwards that it left nothing behind."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    children, files = psutil.Process().children(), psutil.Process().num_fds()

    def start(config=None, **settings):
        config = config or Config()
        config.folder = str(tmp_path)
        control = Control(GRAPH, RuntimeSettings(**{"workers": 2, "hang_s": 3} | settings))
        runner = run_inline if settings.get("placement") == "inline" else run_processes
        return runner(control, config), control

    yield start
    assert psutil.Process().children() == children
    assert psutil.Process().num_fds() <= files


def expected(count=60, size=50_000, lost=()):
    sums = [None if number in lost else int(values_of(number, size).sum()) for number in range(count)]
    return [Total(*row) for row in zip(range(count), sums, accumulate(s or 0 for s in sums), strict=True)]


@pytest.mark.parametrize(
    "settings",
    [
        {"placement": "inline"},
        {"workers": 3},
        {"placement": "per-stage"},
        {"placement": "per-stage", "transport": "socket"},
        {"placement": (("count", "dawdle", "add", "accumulate"),)},
    ],
    ids=str,
)
def test_every_placement_gives_every_result_in_order(start, settings):
    messages, control = start(**settings)
    assert list(messages) == expected()
    assert {stage["messages"] for stage in control.metrics.summary().values()} == {60}


def test_pixels_go_on_the_socket_when_shared_memory_is_short(start, monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    assert list(start()[0]) == expected()


def test_work_is_redone_after_each_process_is_killed_or_stopped(start):
    faults = [("accumulate", 0, "kill"), ("count", 9, "kill"), ("add", 20, "kill"), ("count", 25, "leave")]
    faults += [("accumulate", 31, "kill"), ("add", 40, "stop"), ("accumulate", 38, "stop"), ("count", 45, "stop")]
    messages, control = start(Config(faults=faults))
    assert list(messages) == expected()
    assert control.metrics.stages["add"].restarts == 2


def test_only_the_message_that_kills_every_worker_is_salvaged(start):
    messages, _ = start(Config(faults=[("add", 7, "poison"), ("add", 8, "poison")]))
    assert list(messages) == expected(lost={7, 8})


@pytest.mark.parametrize("stage", ["count", "add", "accumulate"])
def test_a_stage_that_can_never_go_on_ends_the_run(start, stage):
    messages, _ = start(Config(faults=[(stage, number, "poison") for number in range(7, 60)]))
    with pytest.raises(UserError, match=f"{stage} process was killed by signal 9"):
        list(messages)


@pytest.mark.parametrize("placement", ["inline", "auto"])
def test_what_a_failing_source_had_read_still_arrives(start, placement):
    messages, _ = start(Config(faults=[("count", 30, "refuse")]), placement=placement)
    seen = []
    with pytest.raises(UserError, match="bad block"):
        seen.extend(messages)
    assert seen == [*expected(30), Note("farewell")]


def test_a_slow_stage_holds_the_source_back_and_shows_in_the_metrics(start, tmp_path):
    messages, control = start(Config(count=120, size=400_000), buffer_mb=2, delay_ms={"add": 20})
    ahead = [int((tmp_path / "read").read_text() or 0) - total.number for total in messages]
    assert len(ahead) == 120
    assert max(ahead) <= 2 * 2**20 // 400_000
    assert control.metrics.busiest == "add"


def test_commands_arrive_once_and_stop_drains(start):
    messages, control = start(Config(count=10**6, faults=[("count", 50, "kill")]))
    seen = []
    for message in messages:
        seen.append(message)
        if len(seen) in (5, 45):
            control.commands.append(Note(f"at {len(seen)}"))
        if len(seen) == 150:
            control.stop()
    assert [m.text for m in seen if isinstance(m, Note)] == ["at 5", "at 45"]
    assert [m for m in seen if isinstance(m, Total)] == expected(len(seen) - 2)


def test_a_caller_that_pauses_is_unhealthy_but_costs_no_restart(start):
    messages, control = start(hang_s=1)
    seen = [next(messages)]
    time.sleep(1.5)
    assert control.faults == ["stalled"]
    assert [*seen, *messages] == expected()
    assert not any(stage.restarts for stage in control.metrics.stages.values())


def test_abandoning_a_run_ends_its_processes(start):
    messages, _ = start(Config(count=10**6))
    assert next(messages) == expected(1)[0]
    messages.close()


def test_a_run_that_has_ended_is_stopped_and_not_stalled(monkeypatch):
    monkeypatch.setattr("stripscan.pipeline.control.STALL_S", -1)
    control = Control(GRAPH, RuntimeSettings())
    control.started_s = 0
    assert control.faults == ["stalled"]
    control.end()
    assert control.faults == ["stopped"]
