"""The plant links and the joiner: ``python -m tests.benchmarks.plant [plc] [mqtt] [lanes]``."""

import os
import sys
import tempfile
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil

from stripscan.pipeline.control import Control
from stripscan.pipeline.graph import Graph
from stripscan.pipeline.inline import run_inline
from stripscan.pipeline.settings import RuntimeSettings
from stripscan.stages.acquire.stage import Acquire
from stripscan.stages.config import Config
from stripscan.stages.events import Alarm, CoilStarted, Defect, Periodic, Published
from stripscan.stages.graph import GRAPH
from stripscan.stages.join.lane import Down, Start
from stripscan.stages.join.settings import LaneSettings
from stripscan.stages.publish.log import Log
from stripscan.tools.config_file import load_config
from stripscan.tools.generate import TEXTURES, Coil
from stripscan.tools.plant import MqttFeed
from tests.stages.join.test_joiner import boxes_of, join, only
from tests.system.plant.support import Mosquitto, companion_of, frozen, stored
from tests.system.plant.test_plc import line, pulse
from tests.system.running import of_type, wait_until, workers_of


def plc(folder):
    """From a stored alarm to the tag, from a freeze to `Healthy` = 0, and the link's share of a core."""
    with line(folder, "modbus", "opc.tcp") as (_, process, tags, _):
        link, delays_ms = companion_of(process, "plant.plc"), []
        for _ in range(5):
            pulse(tags, "Acknowledge")
            wait_until(lambda: not tags["Alarm"])
            while not tags["Alarm"]:
                time.sleep(0.002)
            seen_s, alarm = time.time(), of_type(stored(folder / "store"), "alarm")[-1]
            delays_ms.append(round(1000 * (seen_s - datetime.fromisoformat(alarm["time"]).timestamp())))
        print(f"alarm to tag: {sorted(delays_ms)} ms; idle link: {link.cpu_percent(4):.1f}% of a core")
        for name, victim in *workers_of(process), (["supervisor"], psutil.Process(process.pid)):
            wait_until(lambda: tags["Healthy"])
            with frozen(victim):
                start_s = time.monotonic()
                wait_until(lambda: not tags["Healthy"])
                print(f"{'+'.join(name)} frozen: unhealthy after {time.monotonic() - start_s:.2f} s")
            time.sleep(3)


def mqtt(folder, count=5000):
    """How fast a backlog drains."""
    broker = Mosquitto(folder / "broker")
    broker.start()
    fields = {"rows": (0, 9), "cols": (0, 9), "area_px": 9, "contrast": 1, "score": 1, "severity": "minor"}
    with closing(Log(folder / "backlog", "camera")) as log:
        log.write([Alarm(id=f"a-{seq}", seq=seq, **fields) for seq in range(1, count + 1)])
    try:
        feed = MqttFeed(load_config(overrides={"store.dir": log.folder, "mqtt.broker": broker.url}), list, 0)
        start_s, cpu_s = time.monotonic(), sum(os.times()[2:4])
        feed.publish(Published(events=[], seq=count, so_far=None, faults=[]))
        feed.close()
        assert f'"seq":{count}' in next(log.folder.glob("plant/mqtt-*")).read_text()
        print(f"backlog: {count / (time.monotonic() - start_s):,.0f} events/s")
        print(f"the feeder's CPU: {1e6 * (sum(os.times()[2:4]) - cpu_s) / count:.0f} µs an event, with its start")
    finally:
        broker.stop()


def lanes(_):
    """Two overlapping views of generated coils against the whole."""
    graph = Graph(GRAPH.nodes[:-1], GRAPH.salvage, GRAPH.farewell)

    def speech(pixels):
        said = []
        for report in run_inline(
            Control(graph, RuntimeSettings(placement="inline")), Config(), Acquire(Config(), [pixels])
        ):
            items = [item for item in (*report.events, report.so_far) if item and not isinstance(item, Periodic)]
            said.append([Start(item, 0) if isinstance(item, CoilStarted) else item for item in items])
        return [*said, [Down()]]

    errors_px, joined, shared, alarms, spans, cpu_s = [], 0, 0, 0, 0, 0
    for seed in range(12):
        coil = Coil(width=1600, rows=8000, seed=seed, texture=list(TEXTURES)[seed % 4]).with_defects(27)
        pixels, half = coil.render(0, coil.rows), (50, 100, 128)[seed % 3]
        speeches = speech(pixels[:, : 800 + half]), speech(pixels[:, 800 - half :])
        start_s = time.thread_time()
        (events,) = join([LaneSettings(name="a"), LaneSettings(name="b", col_offset=800 - half)], speeches, seed)
        cpu_s, spans = cpu_s + time.thread_time() - start_s, spans + sum(map(len, speeches))
        found = np.array(boxes_of(events))
        wide = boxes_of([item for items in speech(pixels) for item in items])
        errors_px += [np.abs(found - box).max(axis=1).min() for box in wide]
        joined, alarms = joined + len(found), alarms + len(only(events, Alarm))
        shared += sum(len(defect.lanes) > 1 for defect in only(events, Defect))
    print(f"one camera: {len(errors_px)} defects; two: {joined} defects ({shared} seen by both), {alarms} alarms")
    print(f"within 4 px: {sum(error <= 4 for error in errors_px)}; joining costs {1e6 * cpu_s / spans:.0f} µs a band")


if __name__ == "__main__":
    for benchmark in [globals()[name] for name in sys.argv[1:]] or (plc, mqtt, lanes):
        with tempfile.TemporaryDirectory() as name:
            benchmark(Path(name))
