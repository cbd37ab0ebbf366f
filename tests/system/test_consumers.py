"""Catch-up, commands, keys and the store, with a real pipeline."""

import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from itertools import islice

import pytest
import zmq

from stripscan.tools.api import Client, UserError
from stripscan.tools.generate import Coil, Planted
from tests.system.running import (
    PATIENCE_S,
    complaint,
    events_of,
    fill,
    free_endpoint,
    of_type,
    read_lines,
    small_disk,
    started,
    stripscan,
    wait_until,
)

COIL = Coil(width=600, rows=60_000, seed=3).with_suspect_share(0.3)


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    return COIL.save(tmp_path_factory.mktemp("strip") / "coil.npy")


def stored(store):
    with closing(sqlite3.connect(store / "stripscan.db")) as db:
        return [json.loads(body) for (body,) in db.execute("SELECT body FROM events ORDER BY seq")]


def test_a_late_stalled_and_restarted_listener_prints_every_event_once(strip, tmp_path):
    endpoint, log, heard = free_endpoint(), tmp_path / "events.jsonl", tmp_path / "heard.jsonl"
    listen = "listen", endpoint, "--cursor", tmp_path / "cursor", "--once"
    with started("run", strip, "--bind", endpoint, "--line-rate=1500", "--events", log) as run, heard.open("a") as out:

        def pass_events(count):
            goal = len(read_lines(log)) + count
            wait_until(lambda: len(read_lines(log)) >= goal)

        pass_events(10)
        with started(*listen, stdout=out) as first:
            wait_until(lambda: len(read_lines(heard)) > 10)
            first.send_signal(signal.SIGSTOP)
            pass_events(6)
            first.send_signal(signal.SIGCONT)
            first.terminate()
            assert first.wait() == 0
        pass_events(6)
        goal = len(read_lines(log))
        with started(*listen, stdout=out) as second:
            wait_until(lambda: len(read_lines(heard)) > goal)
            run.terminate()
            assert (run.wait(), second.wait()) == (0, 0)
    assert read_lines(heard) == read_lines(log)


def test_a_client_that_cannot_catch_up_or_is_ahead_says_so_and_still_gets_new_events(strip, tmp_path, caplog):
    endpoint, log = f"ipc://{tmp_path}/e", tmp_path / "events.jsonl"
    with started("run", strip, "--bind", endpoint, "--line-rate=1000", "--events", log):
        wait_until(lambda: len(read_lines(log)) > 3)
        with Client(endpoint, seq=5000) as client:
            assert next(iter(client))["seq"] == 1
            assert "not past 5000" in caplog.text
        (tmp_path / "e.control").unlink()
        with Client(endpoint) as client:
            missed, *later = islice(client, 4)
    assert (missed["type"], missed["first"]) == ("missed", 1)
    assert [event["seq"] - missed["last"] for event in later] == [1, 2, 3]


def test_a_locked_store_does_not_silence_alarms(strip, tmp_path):
    endpoint, options = free_endpoint(), ("--line-rate=1500", "--set=runtime.hang_s=3", "--out", tmp_path)
    with started("run", strip, "--bind", endpoint, *options), Client(endpoint) as client:
        alarms = (event for event in client.events(timeout_s=PATIENCE_S) if event["type"] == "alarm")
        assert next(alarms)["durable"]
        with closing(sqlite3.connect(tmp_path / "stripscan.db", isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            assert any(not alarm["durable"] for alarm in alarms)
        assert any(alarm["durable"] for alarm in alarms)
    assert (tmp_path / "reserve").exists()


def test_coils_and_recipes_change_while_running(strip, tmp_path):
    endpoint, log = free_endpoint(), tmp_path / "events.jsonl"
    (tmp_path / "coarse.toml").write_text("[recipe]\nmin_area_px = 100000\n")
    options = f"--set=output.recipes={tmp_path}", "--set=recipe.mm_per_row=0.5", "--line-rate=1500", "--events", log
    with started("run", strip, "--bind", endpoint, "--coil=A", *options) as run, Client(endpoint) as client:
        wait_until(lambda: of_type(read_lines(log), "alarm"))
        assert "did you mean coarse?" in complaint("send", endpoint, "--coil=B", "--recipe=../coarse")
        stripscan("send", endpoint, "--coil=../B", "--recipe=coarse")
        next(e for e in client.events(heartbeats=True) if e["coil"] == "../B" and e.get("rows_total", 0) > 2000)
        client.end_coil()
        wait_until(lambda: len(of_type(read_lines(log), "coil_start")) == 3)
        run.terminate()
        assert run.wait() == 0
    starts, ends = (of_type(read_lines(log), kind) for kind in ("coil_start", "coil_end"))
    assert [(e["coil"], e["recipe"]["name"], e["recipe"]["mm_per_row"]) for e in starts[:2]] == [
        ("A", "default", 0.5),
        ("../B", "coarse", 0.5),
    ]
    assert [(e["defects"] > 0, e["coverage"], e["interrupted"]) for e in ends[:2]] == [
        (True, 1, False),
        (False, 1, False),
    ]


def test_with_keys_only_admitted_clients_are_served(strip, tmp_path):
    endpoint = free_endpoint()
    assert "stripscan keys" in complaint("run", strip, "--bind", endpoint, "--set=output.control=tcp://0.0.0.0:*")
    stripscan("keys", tmp_path / "keys", "--client=plc")
    stripscan("keys", tmp_path / "other", "--client=stranger")
    shutil.copy(tmp_path / "keys/server.key", tmp_path / "other/for-stranger")
    assert (tmp_path / "keys/server.key_secret").stat().st_mode & 0o077 == 0
    with started("run", strip, "--bind", endpoint, "--line-rate=1500", f"--set=output.keys={tmp_path / 'keys'}"):
        with Client(endpoint, keys=tmp_path / "keys/for-plc") as client:
            assert [event["seq"] for event in islice(client.events(timeout_s=PATIENCE_S), 5)] == [1, 2, 3, 4, 5]
            client.start_coil("NEXT")
            assert next(event for event in client if event["type"] == "coil_start")["coil"] == "NEXT"
        for keys in None, tmp_path / "other/for-stranger":
            with Client(endpoint, keys=keys) as client:
                assert list(client.events(heartbeats=True, timeout_s=1.2)) == []
        with Client(endpoint) as client, pytest.raises(UserError, match="no pipeline answers"):
            client.start_coil("FORGED")


def test_malformed_requests_are_refused_and_harm_nothing(strip, tmp_path):
    endpoint = f"ipc://{tmp_path}/e"
    with started("run", strip, "--bind", endpoint, "--line-rate=1500"), Client(endpoint) as client:
        next(client.events(timeout_s=PATIENCE_S))
        assert "already in use" in complaint("run", strip, "--bind", endpoint)
        with zmq.Context() as context, context.socket(zmq.REQ) as socket:
            socket.connect(f"{endpoint}.control")
            nonsense = [b"", b"\xff", b"[" * 50_000, b'{"type": "coil_start", "coil": "\xff"}', b'{"type": "reboot"}']
            for body in *nonsense, b'{"type": "catch_up", "after": 99999999999999999999}':
                socket.send(body)
                assert json.loads(socket.recv())["ok"] is False
            socket.send_json({"type": "catch_up", "after": 0})
            assert json.loads(socket.recv_multipart()[1])["seq"] == 1


def test_after_a_crash_the_open_coil_is_closed_and_seq_carries_on(tmp_path):
    scratched = Coil(width=600, rows=20_000, defects=(Planted("scratch", (300, 20_000), (300, 304)),))
    strip, store, log = scratched.save(tmp_path / "coil.npy"), tmp_path / "store", tmp_path / "events.jsonl"
    with started("run", strip, "--bind=", "--out", store, "--line-rate=500", "--events", log) as run:
        wait_until(lambda: of_type(read_lines(log), "alarm"))
        assert "another run" in complaint("run", strip, "--bind=", "--out", store)
        run.kill()
    before, after = read_lines(log), events_of(strip, "--out", store)
    assert [event["type"] for event in after[:4]] == ["defect", "gap", "coil_end", "coil_start"]
    assert (after[0]["id"], after[0]["interrupted"], after[2]["interrupted"]) == (before[1]["id"], True, True)
    assert stored(store) == before + after
    assert [event["seq"] for event in before + after] == list(range(1, len(before + after) + 1))
    assert list(store.glob(f"crops/{after[-1]['inspection']}/*/*.png"))


def test_on_a_full_disk_the_reserve_is_spent_and_then_alarms_still_go_out(strip, tmp_path):
    endpoint = free_endpoint()
    limits = "--set=store.reserve_mb=1", "--set=store.min_free_mb=0", "--line-rate=2500"
    with (
        small_disk(tmp_path / "disk", 16) as disk,
        started("run", strip, "--bind", endpoint, "--out", disk / "store", *limits, stderr=subprocess.PIPE) as run,
        Client(endpoint) as client,
    ):
        seen, stream = [], client.events(heartbeats=True, timeout_s=PATIENCE_S)

        def until(condition):
            for event in stream:
                seen.append(event)
                if condition(event):
                    return
                assert "stopped" not in event.get("faults", [])

        until(lambda event: event["type"] == "alarm")
        fill(disk / "junk")
        until(lambda event: "disk_full" in event.get("faults", []))
        assert all(event["durable"] for event in of_type(seen, "alarm"))
        fill(disk / "junk")
        until(lambda event: event["type"] == "alarm" and not event["durable"])
        until(lambda event: "store_failing" in event.get("faults", []))
        (disk / "junk").unlink()
        until(lambda event: event["type"] == "heartbeat" and event["healthy"])
        run.terminate()
        until(lambda event: event["type"] == "coil_end")
        assert run.wait() == 0
        assert stored(disk / "store") == [event for event in seen if event["durable"]]
    lost = [event for event in seen if not event["durable"] and event["type"] != "heartbeat"]
    assert seen[-1]["events_not_stored"] == len(lost) > 0
