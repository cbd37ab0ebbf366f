"""A real Mosquitto, certificates, and a run in the background."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing, contextmanager

import psutil
import pytest

from stripscan.stages.publish.database import connect
from tests.system.running import free_port, started, wait_until

LIGHT = ("--bind=", "--set=runtime.workers=1")


def program(name):
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip(f"install {name}")
    return path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(folder, *arguments, **options):
    """The command, with its standard error in ``folder/log``. It is stopped on exit, and must end well."""
    folder.mkdir(exist_ok=True)
    with (folder / "log").open("w") as log, started(*arguments, stderr=log, **options) as process:
        yield process
        if process.poll() is None:
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0, (folder / "log").read_text()
    assert "Traceback" not in (folder / "log").read_text()


def companion_of(process, entry):
    return next((c for c in psutil.Process(process.pid).children() if entry in " ".join(c.cmdline())), None)


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        if process.is_running():
            process.resume()


def stored(store, camera=None):
    """A store's events, each camera's in order."""
    if not (store / "stripscan.db").exists():
        return []
    with closing(connect(store)) as db:
        rows = db.execute("SELECT body FROM events WHERE camera = coalesce(?, camera) ORDER BY camera, seq", (camera,))
        return [json.loads(body) for (body,) in rows]


def make_certificate(folder, name, uri="urn:stripscan:test"):
    """Self-signed, for this computer."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}-key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    names = ["-addext", f"subjectAltName=URI:{uri},IP:127.0.0.1"]
    subprocess.run([program("openssl"), *request, *names, "-keyout", key, "-out", certificate], capture_output=True)
    return certificate, key


class Mosquitto:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.port, self._process = folder, free_port(), None
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, *settings):
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        lines += ["persistence true", f"persistence_location {self.folder}/", *settings]
        if any(setting.startswith("password_file") for setting in settings):
            lines.remove("allow_anonymous true")
        (self.folder / "conf").write_text("\n".join(lines) + "\n")
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen([program("mosquitto"), "-c", self.folder / "conf"], stderr=log)
        wait_until(lambda: is_listening(self.port), 20)

    def stop(self, number=signal.SIGTERM):
        if self._process:
            self._process.send_signal(number)
            self._process.wait()
