"""A seeded fault campaign against the test camera: ``python -m tests.system.campaign [FAULTS] [SEED]``.

Each round is one run on a fresh camera, into the same store and heard by the same listener. Faults come one after
another while the strip keeps moving. A round ends cleanly, with the supervisor killed, or after the camera has lost
both its frame ids and its encoder count.
"""

import json
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import psutil

from stripscan.tools.endless import looping_coil
from stripscan.tools.generate import match
from tests.camera import Camera
from tests.system.running import (
    PATIENCE_S,
    fill,
    free_endpoint,
    heartbeat,
    is_gone,
    of_type,
    read_lines,
    small_disk,
    started,
    wait_until,
    workers_of,
)

LINE_RATE_HZ = 2000
PROCESSES = ("acquire", "solve", "publish")
FAULTS = (
    *(f"{what} {stage}" for what in ("kill", "stop") for stage in PROCESSES),
    "stop supervisor",
    "unplug",
    "unplug, losing ids",
    "drop frames",
    "incomplete frames",
    "halt and reverse",
    "stall subscriber",
    "restart subscriber",
    "fill disk",
)
ENDINGS = ("kill supervisor", "unplug, losing ids and encoder", "clean")
ROUND = len(FAULTS)


class Campaign(ExitStack):
    def __init__(self, folder, seed):
        super().__init__()
        self.folder, self.seed, self.random = folder, seed, random.Random(seed)
        self.endpoint, self.counts = free_endpoint(), Counter()
        self.disk = self.enter_context(small_disk(folder / "disk", 256))
        self.heard = self.enter_context((folder / "heard.jsonl").open("a"))
        self.listen()

    def listen(self):
        arguments = "listen", self.endpoint, "--after=0", "--cursor", self.folder / "cursor"
        self.listener = self.enter_context(started(*arguments, stdout=self.heard, stderr=subprocess.DEVNULL))

    def play(self, rounds):
        """Play each round's faults and ending, and check everything. Returns counts of what happened."""
        played = [self.play_round(f"SN{index}", *plan) for index, plan in enumerate(rounds)]
        with closing(sqlite3.connect(self.disk / "store/stripscan.db")) as db:
            stored = [json.loads(body) for (body,) in db.execute("SELECT body FROM events ORDER BY seq")]
        assert [event["seq"] for event in stored] == list(range(1, len(stored) + 1))
        wait_until(lambda: read_lines(self.folder / "heard.jsonl")[-1] == stored[-1], 30)
        heard = [event for event in read_lines(self.folder / "heard.jsonl") if event["durable"]]
        assert heard == stored, next(pair for pair in zip_longest(heard, stored) if pair[0] != pair[1])
        for name, *facts in played:
            passing = [event for event in read_lines(self.folder / f"{name}.jsonl") if not event["durable"]]
            self.check([event for event in stored + passing if event["coil"] == name], *facts)
            self.counts["events not stored"] += len(passing)
        self.counts["events stored"] = len(stored)
        return self.counts

    def play_round(self, name, faults, ending):
        coil = looping_coil(800, 0.15, seed=self.random.randrange(10**6), megapixels=3)
        self.camera = camera = Camera(
            self.folder / name, coil.render(0, coil.rows), line_rate_hz=LINE_RATE_HZ, loop=True, encoder=True
        )
        options = ["--bind", self.endpoint, "--coil", name, "--out", self.disk / "store", "--set=runtime.hang_s=2"]
        options += ["--events", self.folder / f"{name}.jsonl", "--set=store.min_free_mb=4", "--set=store.reserve_mb=1"]
        with (
            (self.folder / "log").open("a") as log,
            started("run", *camera.arguments, *options, stderr=log) as self.run,
        ):
            self.recover()
            for fault in faults:
                time.sleep(self.random.uniform(0, 0.2))
                self.inject(fault)
                self.counts[fault] += 1
                self.recover()
            exact_rows = camera.rows_sent
            if ending == "kill supervisor":
                children = psutil.Process(self.run.pid).children()
                self.run.kill()
                wait_until(lambda: all(map(is_gone, children)), 10)
            else:
                if ending != "clean":
                    self.inject(ending)
                    self.recover()
                camera.halt()
                self.run.terminate()
                assert self.run.wait(PATIENCE_S) == 0
        self.counts[ending] += ending != "clean"
        return name, coil, ending, camera.rows_sent, exact_rows

    def recover(self):
        """Wait until the pipeline, unaided, is healthy and inspecting the rows that are passing now."""
        goal, deadline_s = self.camera.rows_sent + 400, time.monotonic() + PATIENCE_S
        while True:
            assert self.run.poll() is None, (self.run.returncode, (self.folder / "log").read_text())
            beat = heartbeat(self.endpoint)
            if beat["healthy"] and beat["rows_total"] >= goal:
                return
            assert time.monotonic() < deadline_s, beat
            time.sleep(0.15)

    def inject(self, fault):
        camera, pause_s = self.camera, self.random.uniform(0.3, 1.5)
        verb, _, target = fault.partition(" ")
        if target in PROCESSES:
            victim = self.random.choice([child for stages, child in workers_of(self.run) if target in stages])
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(signal.SIGKILL if verb == "kill" else signal.SIGSTOP)
            if target != "solve" or verb == "kill":  # a stopped worker is found out only once it is given work
                wait_until(lambda: is_gone(victim))
            else:
                self.recover()
                with suppress(psutil.NoSuchProcess):
                    victim.resume()
        elif fault in ("stop supervisor", "stall subscriber"):
            process = self.run if target == "supervisor" else self.listener
            process.send_signal(signal.SIGSTOP)
            time.sleep(2 * pause_s)
            process.send_signal(signal.SIGCONT)
        elif verb.startswith("unplug"):
            camera.unplug()
            time.sleep(pause_s)
            camera.replug(lose_ids="ids" in fault, lose_encoder="encoder" in fault)
        elif target == "frames":
            (camera.drop if verb == "drop" else camera.incomplete)(self.random.randint(1, 6))
            time.sleep(0.4)
        elif fault == "halt and reverse":
            camera.halt()
            time.sleep(pause_s)
            camera.reverse(self.random.randint(1, 4) * 100)
            time.sleep(0.5)
        elif fault == "restart subscriber":
            self.listener.terminate()
            self.listener.wait()
            time.sleep(pause_s)
            self.listen()
        else:
            for _ in range(round(20 * pause_s)):
                fill(self.disk / "junk")
                time.sleep(0.1)
            (self.disk / "junk").unlink()

    def check(self, events, coil, ending, rows_sent, exact_rows):
        (end,) = of_type(events, "coil_end")
        gaps = [gap["rows"] for gap in of_type(events, "gap") if not gap["open"]]
        assert end["rows_inspected"] + end["rows_uninspected"] == end["rows_total"]
        assert sum(last - first for first, last in gaps) == end["rows_uninspected"]
        estimated = [event["rows"][0] for event in of_type(events, "gap") if event["position_estimated"]]
        if ending == "clean":
            assert (end["rows_total"], estimated) == (rows_sent, []), (end["rows_total"], rows_sent, estimated, gaps)
        elif ending == "kill supervisor":
            assert end["interrupted"]
            assert end["rows_total"] <= rows_sent
        else:
            assert abs(end["rows_total"] - rows_sent) < LINE_RATE_HZ
            assert all(d["position_estimated"] for d in of_type(events, "defect") if d["rows"][0] >= min(estimated))
        known_rows = min([end["rows_total"], *estimated])
        assert known_rows >= exact_rows - 3 * LINE_RATE_HZ
        planted = [
            replace(defect, rows=(defect.rows[0] + start, defect.rows[1] + start))
            for start in range(0, known_rows, coil.rows)
            for defect in coil.defects
            if defect.rows[0] + start < known_rows
        ]
        result = match(
            planted, [(d["rows"], d["cols"]) for d in of_type(events, "defect") if d["rows"][0] < known_rows]
        )
        cut = [*gaps, (known_rows, 2**60)]
        astray = [
            d for d in result.missed + result.repeated if not any(a < d.rows[1] and d.rows[0] < b for a, b in cut)
        ]
        assert (astray, result.false) == ([], []), (astray, result.false, gaps, ending)
        self.counts["defects reported once"] += len(result.once)
        self.counts["defects in gaps"] += len(planted) - len(result.once)
        self.counts["rows inspected"] += end["rows_inspected"]
        self.counts["rows in gaps"] += end["rows_uninspected"]


def main(faults=200, seed=1):
    with tempfile.TemporaryDirectory() as folder, Campaign(Path(folder), seed) as campaign:
        count = -(-faults // ROUND)
        endings = [ENDINGS[(index - count) % len(ENDINGS)] for index in range(count)]  # the last is clean
        counts = campaign.play([(campaign.random.sample(FAULTS, ROUND), ending) for ending in endings])
    print("\n".join(f"{count:>9}  {name}" for name, count in sorted(counts.items()) if count))
    print(f"{sum(counts[name] for name in FAULTS + ENDINGS)} faults; every check held")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
