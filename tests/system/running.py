"""Runs the installed command as a user would."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import zmq

COMMAND = str(Path(sys.executable).with_name("stripscan"))
PATIENCE_S = 300  # a first run compiles


def stripscan(*arguments, status=0, **options):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


def complaint(*arguments, status=1):
    """The one line that a refused command prints."""
    done = stripscan(*arguments, status=status)
    lines = [line for line in done.stderr.splitlines() if "compiling kernels" not in line]
    assert len(lines) == 1, done.stderr
    return lines[0]


def events_of(source, *arguments):
    return [
        json.loads(line) for line in stripscan("run", source, "--bind=", "--events=-", *arguments).stdout.splitlines()
    ]


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def defects_of(events):
    return sorted((event["rows"], event["cols"], event["class"]) for event in of_type(events, "defect"))


def read_lines(path):
    """The complete lines of a JSON Lines file that may still be growing."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@contextmanager
def started(*arguments, **options):
    """The command in the background. It is killed on exit if it is still running."""
    with subprocess.Popen([COMMAND, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def workers_of(process):
    """A run's child processes, with the stages of each."""
    found = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            if "stripscan.pipeline.worker" in (command := child.cmdline()):
                found.append((command[-2].split("+"), child))
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def free_endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def wait_until(condition, timeout_s=PATIENCE_S):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.02)
    return result


def heartbeat(endpoint):
    """A fresh one, as each new subscription gets."""
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.linger, socket.rcvtimeo = 0, PATIENCE_S * 1000
        socket.connect(endpoint)
        socket.subscribe(b"heartbeat")
        return json.loads(socket.recv_multipart()[1])


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def small_disk(folder, size_mb):
    """A file system of its own, so that a test can really fill one."""
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("filling a disk needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(path):
    """Take all the free space on a `small_disk`."""
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(1 << 16)):
            pass
