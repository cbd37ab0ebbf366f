"""The unit, the watchdog's protocol, structured logs, the check before a start, and the base install."""

import json
import os
import shlex
import socket
import subprocess
import sys

import pytest

from stripscan.tools.generate import Coil
from tests.camera import Camera
from tests.system.plant.support import LIGHT, program, running
from tests.system.running import complaint, free_endpoint, free_port, stripscan

JSON_LOGS = os.environ | {"STRIPSCAN_LOG": "json"}


def test_systemd_accepts_the_unit_and_its_commands_run(tmp_path, pitted):
    config = tmp_path / "line 1.toml"
    config.write_text(f'source.path = "{pitted}"\noutput.bind = ""\n')
    unit = tmp_path / "stripscan.service"
    unit.write_text(stripscan("service", "--config", config).stdout)
    keys = dict(line.split("=", 1) for line in unit.read_text().splitlines() if line.startswith("Exec"))
    for command, says in (keys["ExecStartPre"].removeprefix("-"), "ok"), (keys["ExecStart"], "8000 of 8000"):
        done = subprocess.run(shlex.split(command), capture_output=True, text=True, cwd="/", check=True)
        assert says in done.stdout + done.stderr
    verdict = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, verdict.stderr) == (0, "")


def test_the_watchdog_is_fed_only_while_the_supervisor_runs(tmp_path, pitted):
    """Nobody reads the events at first, so the supervisor blocks on them while its other threads live on."""
    os.mkfifo(tmp_path / "events")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0stripscan-test-{os.getpid()}")
        environment = JSON_LOGS | {"NOTIFY_SOCKET": f"@stripscan-test-{os.getpid()}"}

        def hear_until(word, timeout_s):
            manager.settimeout(timeout_s)
            heard = []
            while not heard or word not in heard[-1]:
                heard.append(manager.recv(999).decode())
            return heard

        command = ["run", pitted, "--line-rate=300", "--events", tmp_path / "events", *LIGHT]
        with running(tmp_path, *command, env=environment) as process:
            assert hear_until("READY=1", 300) == ["READY=1"]
            with pytest.raises(TimeoutError):
                list(map(hear_until, ["WATCHDOG=1"] * 6, [1.5] * 6))
            with (tmp_path / "events").open() as events:
                hear_until("STATUS=coil 'pitted': healthy", 10)
                for _ in range(2):
                    hear_until("WATCHDOG=1", 5)
                process.terminate()
                hear_until("STOPPING=1", 30)
                assert json.loads(events.readlines()[-1])["type"] == "coil_end"
            assert process.wait() == 0
    entries = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines() if "compiling" not in line]
    assert all({"time", "level", "message"} <= set(entry) for entry in entries)
    assert any(entry.get("healthy") and entry["coil"] == "pitted" for entry in entries)


def test_a_refusal_is_structured_too():
    entry = json.loads(stripscan("run", "--set=no.such=1", env=JSON_LOGS, status=1).stderr)
    assert entry["level"] == "error"
    assert "unknown key" in entry["message"]


def test_check_names_everything_that_is_wrong_and_changes_nothing(tmp_path):
    pytest.importorskip("pymodbus", reason="install the extra `plant`")
    camera = Camera(tmp_path / "SN1", Coil(width=400, rows=1000).render(0, 1000), loop=True)
    common = ["check", *camera.arguments, "--out", tmp_path / "store"]
    lines = stripscan(*common, "--bind", free_endpoint(), f"--plc=modbus://127.0.0.1:{free_port()}").stdout.splitlines()
    names = ["config", "camera", "shared memory", "disk", "events port", "PLC port"]
    assert [line.partition(":")[0] for line in lines] == [f"ok      {name}" for name in names]
    assert "400 pixels wide" in lines[1]
    assert not (tmp_path / "store").exists()

    camera.unplug()
    (tmp_path / "bad.toml").write_text("[recipe]\nmin_area = 1\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        limits = ["store.min_free_mb=1000000000", "runtime.buffer_mb=100000000", f"output.recipes={tmp_path}"]
        options = [f"--bind=tcp://{address}", f"--plc=modbus://{address}", *(f"--set={limit}" for limit in limits)]
        lines = stripscan(*common, *options, status=1).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == [f"FAILED  {name}" for name in names]


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["asyncua", "pymodbus", "paho", "dask", "distributed", "cryptography"]))
from stripscan.tools.cli import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["run", "STRIP", "--bind=", "--plc=opc.tcp://127.0.0.1:PORT"], "plant"),
        (["check", "STRIP", "--bind=", "--plc=modbus://127.0.0.1:PORT"], "plant"),
        (["run", "STRIP", "--bind=", "--mqtt=mqtt://127.0.0.1:PORT", "--out=store"], "plant"),
        (["collect", "--mqtt=mqtt://127.0.0.1:PORT", "--out=store"], "plant"),
        (["batch", "STRIP", "--scheduler=tcp://127.0.0.1:PORT", "--out=store"], "cluster"),
        (["batch", "STRIP", "--out=store"], None),
    ],
)
def test_a_missing_extra_is_one_line(tmp_path, pitted, arguments, extra):
    arguments = [word.replace("PORT", str(free_port())).replace("STRIP", str(pitted)) for word in arguments]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_EXTRAS, *arguments], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == bool(extra), done.stderr
    if extra:
        (line,) = done.stderr.splitlines()
        assert f"pip install '.[{extra}]'" in line


def test_a_password_in_an_address_is_refused_unseen(pitted):
    line = complaint("run", pitted, "--bind=", f"--mqtt=mqtt://mill:s3cret@127.0.0.1:{free_port()}")
    assert "credentials" in line
    assert "s3cret" not in line
