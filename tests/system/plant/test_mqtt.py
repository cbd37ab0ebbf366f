"""Events through a real Mosquitto."""

import json
import os
import signal
import subprocess
from contextlib import closing, contextmanager

import psutil
import pytest

from stripscan.stages.publish.database import connect
from stripscan.tools.background import in_background
from stripscan.tools.console.pulse import Pulses
from tests.system.plant.support import LIGHT, frozen, make_certificate, program, running, stored
from tests.system.running import of_type, stripscan, wait_until

mqtt = pytest.importorskip("paho.mqtt.client", reason="install the extra `plant`")
publish = pytest.importorskip("paho.mqtt.publish")


class Subscriber:
    """An ordinary persistent session, in the older protocol that most consumers speak."""

    def __init__(self, port, login=None, ca=None):
        self.events, self.health, subscribed = [], [], []
        self.client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "consumer", clean_session=False)
        client.on_message, client.on_subscribe = self._take, lambda *_: subscribed.append(True)
        client.reconnect_delay_set(1, 1)
        if login:
            client.username_pw_set(*login)
            client.tls_set(ca)
        client.connect("127.0.0.1", port)
        client.subscribe([("stripscan/+/events/#", 1), ("stripscan/+/health", 1)])
        client.loop_start()
        wait_until(lambda: subscribed, 10)

    def _take(self, _, __, message):
        body = json.loads(message.payload)
        (self.health if message.topic.endswith("/health") else self.events).append(body)

    @property
    def faults(self):
        return self.health[-1]["faults"] if self.health else None

    def has(self, events):
        return lambda: {event["seq"]: event for event in list(self.events)} == {e["seq"]: e for e in events}

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_broker_restart_loses_nothing(tmp_path, broker, pitted, number):
    broker.start()
    with closing(Subscriber(broker.port)):
        broker.stop()  # which saves the session, so that it is there after a kill too
    broker.start()
    store = tmp_path / "store"
    command = ["run", pitted, "--line-rate=1300", "--out", store, "--mqtt", broker.url, *LIGHT]
    with closing(Subscriber(broker.port)) as subscriber, running(tmp_path, *command) as process:
        wait_until(lambda: len(subscriber.events) > 5)
        subscriber.client.disconnect()  # so the broker holds events of which it has told the feeder
        subscriber.client.loop_stop()
        wait_until(lambda: len(stored(store)) > len(subscriber.events) + 10)
        broker.stop(number)
        before = len(stored(store))
        wait_until(lambda: len(stored(store)) > before + 10)
        broker.start()
        assert not of_type(stored(store), "coil_end")
        subscriber.client.reconnect()
        subscriber.client.loop_start()
        assert process.wait(120) == 0
        assert len(stored(store)) > 60
        wait_until(subscriber.has(stored(store)), 20)
        wait_until(lambda: subscriber.faults == ["stopped"], 20)
    assert "is back" in (tmp_path / "log").read_text()


def test_undelivered_events_go_out_on_the_next_run(tmp_path, broker, pitted):
    command = ["run", pitted, "--out", tmp_path / "store", "--mqtt", broker.url, *LIGHT]
    log = stripscan(*command).stderr
    assert f"{len(stored(tmp_path / 'store'))} events have not reached the broker" in log
    broker.start()
    with closing(Subscriber(broker.port)) as subscriber:
        for _ in range(2):
            stripscan(*command)
        events = stored(tmp_path / "store")
        wait_until(subscriber.has(events), 20)
        assert subscriber.events == events  # in order, and with no outage each only once


def test_health_tells_of_a_frozen_and_of_a_killed_run(tmp_path, broker, pitted):
    broker.start()
    command = ["run", pitted, "--line-rate=200", "--out", tmp_path / "store", "--mqtt", broker.url, *LIGHT]
    with closing(Subscriber(broker.port)) as subscriber, running(tmp_path, *command) as process:
        wait_until(lambda: subscriber.faults == [])
        with frozen(psutil.Process(process.pid)):
            wait_until(lambda: subscriber.faults == ["stalled"], 2)
        wait_until(lambda: subscriber.faults == [], 10)
        process.kill()
        process.wait()
        wait_until(lambda: subscriber.faults == ["offline"], 5)
    with closing(Subscriber(broker.port)) as latecomer:
        assert wait_until(lambda: latecomer.health, 5)[0]["healthy"] is False


def test_tls_and_a_login_that_is_never_shown(tmp_path, broker, pitted):
    certificate, key = make_certificate(tmp_path, "broker")
    passwords, rights = tmp_path / "passwords", tmp_path / "rights"
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", passwords, "mill", "s3cret"], check=True)
    secure = [f"certfile {certificate}", f"keyfile {key}", f"password_file {passwords}", f"acl_file {rights}"]
    rights.write_text("user mill\ntopic read stripscan/#\n")
    broker.start(*secure)
    store = tmp_path / "store"
    arguments = [pitted, "--out", store, "--mqtt", broker.url.replace("mqtt", "mqtts"), *LIGHT]
    trust = f"--set=mqtt.ca={certificate}"

    def environment(password):
        return os.environ | {"STRIPSCAN_MQTT_LOGIN": f"mill:{password}"}

    said = stripscan("check", *arguments, env=environment("s3cret"), status=1).stdout
    assert "certificate is not trusted" in said
    said += stripscan("check", *arguments, trust, env=environment("s3cret-not"), status=1).stdout
    assert "Not authorized" in said
    # A broker that takes the connection but refuses the messages must not move the cursor.
    said += stripscan("run", *arguments, trust, env=environment("s3cret")).stderr
    assert "refused a message" in said
    broker.stop()
    rights.write_text("user mill\ntopic readwrite stripscan/#\n")
    broker.start(*secure)
    (tmp_path / "login").write_text("mill:s3cret\n")
    with closing(Subscriber(broker.port, ("mill", "s3cret"), certificate)) as subscriber:
        said += stripscan("run", *arguments, trust, f"--set=mqtt.credentials={tmp_path / 'login'}").stderr
        wait_until(subscriber.has(stored(store)), 20)
    assert "s3cret" not in said
    assert not any(b"s3cret" in path.read_bytes() for path in store.rglob("*") if path.is_file())


@contextmanager
def collecting(folder, broker):
    with running(folder, "collect", "--mqtt", broker.url, "--out", folder / "store") as process:
        wait_until(lambda: "collecting" in (folder / "log").read_text())
        yield process


def test_other_computers_join_one_store(tmp_path, broker, pitted):
    broker.start("max_queued_messages 5")  # so that it drops what the collector misses
    centre = tmp_path / "centre"

    def run_of(name, *options, store=None):
        out = ["--out", tmp_path / (store or name) / "store", f"--set=camera.name=bay/{name}"]
        return ["run", pitted, *out, "--mqtt", broker.url, *LIGHT, *options]

    def is_whole(name):
        return lambda: stored(centre / "store", f"bay/{name}") == stored(tmp_path / name / "store")

    for _ in range(2):
        stripscan(*run_of("top"))  # with the next run, more than a page before there is any collector
    with running(tmp_path / "top", *run_of("top", "--line-rate=1000")) as top:
        with collecting(centre, broker) as first:
            stripscan(*run_of("bottom"))
            first.kill()
            first.wait()
        with collecting(centre, broker):
            assert top.wait(120) == 0
            with running(tmp_path / "bottom", *run_of("bottom", "--line-rate=100")):
                wait_until(lambda: len(of_type(stored(centre / "store", "bay/bottom"), "coil_start")) == 2, 60)
                with in_background("pulses", (pulses := Pulses(centre / "store")).listen):  # as the console does
                    wait_until(lambda: (beat := pulses.of("bay/bottom")["beat"]) and beat.healthy, 20)
            wait_until(is_whole("top"), 20)
            wait_until(is_whole("bottom"), 20)

            stripscan(*run_of("top", store="namesake"))
            top_events = stored(centre / "store", "bay/top")
            forged = top_events[0] | {"inspection": "../..", "seq": len(top_events) + 1}
            for payload in json.dumps(forged), b"\xff", b"[]":
                publish.single("stripscan/bay%2Ftop/events/coil_start", payload, 1, False, "127.0.0.1", broker.port)
            wait_until(lambda: "not events of this version" in (centre / "log").read_text(), 20)
    assert is_whole("top")()
    assert "give the pipeline a new camera.name" in (centre / "log").read_text()
    with closing(connect(centre / "store")) as db:
        assert db.execute("SELECT count(*), count(ended) FROM coils").fetchone() == (5, 5)
        assert db.execute("SELECT count(*) FROM defects").fetchone()[0] == len(
            of_type(stored(centre / "store"), "defect")
        )
