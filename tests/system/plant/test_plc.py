"""A PLC's view of a run, through real clients."""

import asyncio
import json
import re
import socket
import struct
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import pytest
import tomli_w

from stripscan.stages.publish.plant.tags import FAULTS, GRADES, INPUTS, NAMESPACE, OUTPUTS
from stripscan.tools.generate import Coil, Planted
from tests.camera import Camera
from tests.system.plant.support import (
    LIGHT,
    companion_of,
    frozen,
    is_listening,
    make_certificate,
    program,
    running,
    stored,
)
from tests.system.running import complaint, free_port, of_type, wait_until, workers_of

asyncua = pytest.importorskip("asyncua", reason="install the extra `plant`")
modbus = pytest.importorskip("pymodbus.client", reason="install the extra `plant`")
exceptions = pytest.importorskip("pymodbus.exceptions")
sync = pytest.importorskip("asyncua.sync")

TAGS = {tag.name: tag for tag in (*OUTPUTS, *INPUTS)}
HOLE = Planted("hole", (3000, 3050), (180, 240))
STRIP = Coil(width=400, rows=6000, seed=1, drift=0, wander_px=0, defects=(HOLE,))
RATE_HZ = 2000


class OverOpcUa:
    def __init__(self, port):
        self.client = sync.Client(f"opc.tcp://127.0.0.1:{port}")
        self.client.connect()
        assert self.client.get_namespace_index(NAMESPACE) == 2

    def __getitem__(self, name):
        return self.client.get_node(f"ns=2;s={name}").read_value()

    def __setitem__(self, name, value):
        self.client.get_node(f"ns=2;s={name}").write_value(value)

    def close(self):
        with suppress(Exception):  # the server may have gone first
            self.client.disconnect()


class OverModbus:
    """Converts with pymodbus's own routines, so that the product's byte order is checked against another's."""

    def __init__(self, port, timeout=20, **options):
        self.client = modbus.ModbusTcpClient("127.0.0.1", port=port, retries=0, timeout=timeout, **options)
        self.close, kinds = self.client.close, self.client.DATATYPE
        self._kinds = {"UInt32": kinds.UINT32, "Float": kinds.FLOAT32, "String": kinds.STRING}

    def __getitem__(self, name):
        tag = TAGS[name]
        registers = self.client.read_holding_registers(tag.register, count=tag.words).registers
        return self.client.convert_from_registers(registers, self._kinds.get(tag.kind, self.client.DATATYPE.UINT16))

    def __setitem__(self, name, value):
        tag = TAGS[name]
        words = self.client.convert_to_registers(value, self._kinds[tag.kind]) if tag.words > 1 else [int(value)]
        assert not self.client.write_registers(tag.register, words + [0] * (tag.words - len(words))).isError()


def pulse(plc, name):
    plc[name] = True
    plc[name] = False


def restart_link(process, plc):
    """Kill the servers' process, wait for its successor, and return the one that died."""
    first = companion_of(process, "plant.plc")
    first.kill()
    first.wait(10)
    plc.close()
    wait_until(lambda: is_listening(plc.client.comm_params.port), 60)
    wait_until(lambda: plc["Healthy"], 20)
    return first


def fault(plc):
    return FAULTS[code - 1] if (code := plc["Fault"]) else None


@contextmanager
def line(folder, *protocols, arguments=()):
    """A camera on a looping strip, the run, and a client for each protocol, once the run is healthy."""
    camera = Camera(folder / f"SN{time.monotonic_ns()}", STRIP.render(0, STRIP.rows), line_rate_hz=RATE_HZ, loop=True)
    ports = {protocol: free_port() for protocol in protocols}
    (folder / "recipes").mkdir(exist_ok=True)
    (folder / "recipes/thin.toml").write_text("[recipe]\nmin_area_px = 5\n")
    (folder / "line.toml").write_text(
        f"plc.serve = {json.dumps([f'{protocol}://127.0.0.1:{port}' for protocol, port in ports.items()])}\n"
        f'output.recipes = "recipes"\nstore.dir = "store"\nrecipe.mm_per_col = 0.5\nrecipe.mm_per_row = 1.0\n'
        f'camera.features = [["AcquisitionLineRate", {RATE_HZ}.0]]\n'
    )
    command = ["run", *camera.arguments, "--config", folder / "line.toml", *LIGHT, *arguments]
    with running(folder, *command) as process, ExitStack() as stack:
        wait_until(lambda: process.poll() is not None or all(map(is_listening, ports.values())))
        assert process.poll() is None, (folder / "log").read_text()
        kinds = {"opc.tcp": OverOpcUa, "modbus": OverModbus}
        clients = [stack.enter_context(closing(kinds[protocol](port))) for protocol, port in ports.items()]
        wait_until(lambda: all(client["Healthy"] for client in clients))
        assert camera.started
        yield camera, process, *clients


@pytest.mark.parametrize("protocol", ["opc.tcp", "modbus"])
def test_a_plc_starts_a_coil_and_acknowledges_its_alarm(tmp_path, protocol):
    with line(tmp_path, protocol) as (camera, _, plc):
        plc["CoilId"], plc["Recipe"], plc["LineSpeed"] = "Ü-0042", "thin", 4.0
        plc["CoilStart"] = True
        wait_until(lambda: plc["ActiveCoil"] == "Ü-0042", 10)
        plc["CoilStart"] = True  # as on every scan; only the edge counts
        pulse(plc, "Acknowledge")
        wait_until(lambda: plc["DefectCount"] and plc["Alarm"], 20)
        camera.halt()
        alarm = of_type(stored(tmp_path / "store"), "alarm")[-1]
        assert alarm["coil"] == "Ü-0042"
        wait_until(lambda: plc["Grade"] == 3, 10)
        assert (plc["Severity"], plc["PositionRow"], plc["CoilCount"]) == (3, alarm["rows"][0], 2)
        assert plc["PositionCol"] == pytest.approx(210, abs=4)
        assert plc["PositionAlong"] == pytest.approx(alarm["rows"][0] * 4.0 / RATE_HZ)
        assert plc["PositionAcross"] == pytest.approx(105, abs=2)
        assert plc["Alarm"]  # though the hole has passed
        pulse(plc, "Acknowledge")
        wait_until(lambda: not plc["Alarm"], 2)
        assert (plc["Severity"], plc["SpeedChanged"]) == (0, False)
        plc["LineSpeed"] = 4.5
        wait_until(lambda: plc["SpeedChanged"], 2)

        plc["CoilStart"], plc["CoilId"], plc["Recipe"] = False, "next", "no such recipe"
        pulse(plc, "CoilStart")
        wait_until(lambda: plc["ActiveCoil"] == "next", 10)
        assert (plc["LastGrade"], plc["DefectCount"], plc["Healthy"]) == (3, 0, False)
    starts = of_type(stored(tmp_path / "store"), "coil_start")[1:]
    recipes = [(start["coil"], start["recipe"]["name"], start["recipe"]["mm_per_row"]) for start in starts]
    assert recipes == [("Ü-0042", "thin", 2.0), ("next", "thin", 2.25)]
    assert "no recipe 'no such recipe'" in (tmp_path / "log").read_text()


def test_a_coil_start_that_may_have_risen_unseen_holds_its_coil(tmp_path):
    with line(tmp_path, "modbus", arguments=["--set=recipe.min_area_px=1e6"]) as (_, process, plc):
        plc["CoilId"], plc["CoilStart"] = "half gone", True
        wait_until(lambda: plc["ActiveCoil"] == "half gone" and plc["Grade"])
        plc["CoilStart"] = False
        plc["CoilId"] = "whole"
        pulse(plc, "CoilStart")
        wait_until(lambda: plc["ActiveCoil"] == "whole")
        assert GRADES[plc["LastGrade"]] == "hold"
        beat = plc["Heartbeat"]
        wait_until(lambda: plc["Heartbeat"] > beat + 6)  # by when the run has taken the last 0
        restart_link(process, plc)
        plc["CoilId"], plc["CoilStart"] = "late", True
        wait_until(lambda: plc["ActiveCoil"] == "late")
    starts = of_type(stored(tmp_path / "store"), "coil_start")[1:]
    faults = {"half gone": ["start_unseen"], "whole": [], "late": ["start_unseen"]}
    assert {start["coil"]: start["faults"] for start in starts} == faults


def test_both_protocols_fail_safe(tmp_path):
    with line(tmp_path, "opc.tcp", "modbus") as (camera, process, *plcs):

        def is_healthy(wanted):
            return lambda: all(plc["Healthy"] == wanted for plc in plcs)

        for victim in *(worker for _, worker in workers_of(process)), psutil.Process(process.pid):
            with frozen(victim):
                wait_until(is_healthy(False), 2)
                assert [(fault(plc), plc["Grade"]) for plc in plcs] == [("stalled", 0)] * 2
                beats = [plc["Heartbeat"] for plc in plcs]
                time.sleep(0.45)
                assert [plc["Heartbeat"] for plc in plcs] == beats
            wait_until(is_healthy(True), 60)
            wait_until(lambda beats=beats: plcs[0]["Heartbeat"] > beats[0] + 2, 60)
            wait_until(is_healthy(True), 60)

        lost_rows = plcs[1]["GapRows"]
        camera.drop(1)  # a gap that is over at once
        wait_until(is_healthy(False), 2)
        assert (fault(plcs[0]), plcs[0]["GapRows"]) == ("gap", lost_rows + 100)
        assert plcs[0]["Grade"] > 1
        wait_until(is_healthy(True), 60)
        camera.unplug()
        wait_until(is_healthy(False), 2)
        camera.replug()
        wait_until(is_healthy(True), 60)

        process.terminate()
        wait_until(lambda: all(fault(plc) == "stopped" and plc["LastGrade"] > 1 for plc in plcs), 30)
        assert process.wait(30) == 0


def test_a_line_of_two_cameras_has_one_set_of_tags(tmp_path):
    clean = Coil(width=400, rows=2000, drift=0, wander_px=0)
    strips = {"top": clean.render(0, clean.rows), "bottom": STRIP.render(0, STRIP.rows)}
    cameras = {side: Camera(tmp_path / side, strip, line_rate_hz=RATE_HZ, loop=True) for side, strip in strips.items()}
    lanes = [{"name": s, "side": s, "source": {"path": c.source}, "camera": c.settings} for s, c in cameras.items()]
    (tmp_path / "line.toml").write_text(tomli_w.dumps({"lanes": lanes, "store": {"dir": "store"}}))
    port = free_port()
    with running(
        tmp_path, "run", "--config", tmp_path / "line.toml", f"--plc=modbus://127.0.0.1:{port}", *LIGHT
    ) as run:
        wait_until(lambda: is_listening(port))
        with closing(OverModbus(port)) as plc:
            wait_until(lambda: plc["Healthy"] and plc["Alarm"])
            assert plc["Side"] == 2
            plc["CoilId"], plc["CoilStart"] = "both", True
            wait_until(lambda: plc["ActiveCoil"] == "both" and plc["Healthy"], 20)
            with frozen(workers_of(run)[-1][1]):
                wait_until(lambda: not plc["Healthy"], 2)
    for name in "camera", "top", "bottom":
        assert of_type(stored(tmp_path / "store", name), "coil_end")[-1]["coil"] == "both"


def test_an_alarm_outlives_the_link_and_the_run(tmp_path):
    with line(tmp_path, "modbus") as (camera, process, plc):
        wait_until(lambda: plc["Alarm"], 20)
        camera.halt()
        first = restart_link(process, plc)
        assert plc["Alarm"]
        row, second = plc["PositionRow"], companion_of(process, "plant.plc")
        process.kill()
        process.wait()
        wait_until(lambda: not is_listening(plc.client.comm_params.port), 2)  # nothing is left to say `Healthy`
        assert second.pid != first.pid
    with line(tmp_path, "modbus", arguments=["--set=recipe.min_area_px=1e6"]) as (_, _, plc):
        assert (plc["Alarm"], plc["PositionRow"]) == (True, row)
        pulse(plc, "Acknowledge")
        wait_until(lambda: not plc["Alarm"], 2)


def test_mbpoll_works_the_registers(tmp_path):
    mbpoll = program("mbpoll")
    with line(tmp_path, "modbus") as (camera, _, plc):

        def poll(register, *values, kind="4", succeeds=True):
            options = ["-1", "-0", "-B", "-p", plc.client.comm_params.port, "-t", kind, "-r", register]
            done = subprocess.run([mbpoll, *map(str, [*options, "127.0.0.1", *values])], capture_output=True, text=True)
            assert (done.returncode == 0) == succeeds, done.stderr
            return [float(value) for value in re.findall(r"^\[\d+]:\s+(\S+)", done.stdout, re.MULTILINE)]

        poll(102, 3.0, kind="4:float")
        poll(104, *struct.unpack(">2H", b"AB12"))
        poll(100, 1)
        wait_until(lambda: plc["ActiveCoil"] == "AB12", 10)
        pulse(plc, "Acknowledge")
        wait_until(lambda: poll(16, kind="4:int") == [1] and poll(3) == [1], 20)
        camera.halt()
        alarm = of_type(stored(tmp_path / "store"), "alarm")[-1]
        assert poll(1) == poll(1, kind="3") == [1]
        assert poll(6, kind="4:int") == alarm["rows"][:1]
        assert poll(10, kind="4:float") == [pytest.approx(alarm["rows"][0] * 3.0 / RATE_HZ, rel=1e-4)]
        poll(3, 0, succeeds=False)  # outputs are read-only
        poll(100, 1, kind="0", succeeds=False)  # and there are no coils
        poll(168, succeeds=False)
        assert poll(3) == [1]
        wait_until(lambda: plc["Grade"] == 3, 10)
        poll(101, 1)
        wait_until(lambda: poll(3) == [0], 2)


def test_only_admitted_clients_are_served(tmp_path, pitted, monkeypatch):
    policies = asyncua.crypto.security_policies
    server, client = make_certificate(tmp_path, "server"), make_certificate(tmp_path, "client")
    (tmp_path / "login").write_bytes(b"\xef\xbb\xbfplc:s3cret:word\r\n")
    opc_port, modbus_port = free_port(), free_port()
    (tmp_path / "plc.toml").write_text(
        f'[plc]\nserve = ["opc.tcp://127.0.0.1:{opc_port}", "modbus://127.0.0.1:{modbus_port}"]\n'
        'allow = ["127.0.0.2"]\ncertificate = "server.pem"\nkey = "server-key.pem"\ncredentials = "login"\n'
    )

    def unencrypted(endpoints, *_):
        endpoints[0].UserIdentityTokens[0].SecurityPolicyUri = policies.SecurityPolicyNone.URI
        return endpoints[0]

    async def heartbeat(password, mode=asyncua.ua.MessageSecurityMode.SignAndEncrypt):
        session = asyncua.Client(f"opc.tcp://127.0.0.1:{opc_port}")
        session.application_uri = "urn:stripscan:test"
        if password:
            session.set_user("plc")
            session.set_password(password)
        if mode:
            await session.set_security(policies.SecurityPolicyBasic256Sha256, *client, None, server[0], mode)
        else:  # a client that does not heed the endpoints on offer
            monkeypatch.setattr(asyncua.Client, "find_endpoint", staticmethod(unencrypted))
        async with session:
            with pytest.raises(asyncua.ua.uaerrors.BadNotWritable):
                await session.get_node("ns=2;s=Healthy").write_value(True)
            return await session.get_node("ns=2;s=Heartbeat").read_value()

    command = ["run", pitted, "--line-rate=100", "--config", tmp_path / "plc.toml", "--out", tmp_path / "store", *LIGHT]
    with running(tmp_path, *command):
        wait_until(lambda: is_listening(modbus_port))
        assert asyncio.run(heartbeat("s3cret:word")) > 0
        with pytest.raises(asyncua.ua.uaerrors.BadUserAccessDenied):
            asyncio.run(heartbeat("wrong"))
        with pytest.raises(asyncua.ua.uaerrors.BadIdentityTokenRejected):
            asyncio.run(heartbeat(None))
        with pytest.raises(asyncua.ua.uaerrors.BadUserAccessDenied):
            asyncio.run(heartbeat("s3cret:word", mode=None))

        with closing(OverModbus(modbus_port, source_address=("127.0.0.2", 0))) as plc:
            wait_until(lambda: plc["Healthy"])
        with closing(OverModbus(modbus_port, 3)) as stranger, pytest.raises((OSError, exceptions.ModbusException)):
            stranger["CoilStart"] = True
    assert len(of_type(stored(tmp_path / "store"), "coil_start")) == 1
    assert "refused the Modbus client 127.0.0.1" in (tmp_path / "log").read_text()
    for path in tmp_path / "log", *(tmp_path / "store").glob("stripscan.db*"):
        assert b"s3cret" not in path.read_bytes()


def test_a_link_that_cannot_be_served_ends_the_run_in_one_line(tmp_path, pitted):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        url = f"modbus://127.0.0.1:{taken.getsockname()[1]}"
        assert "already in use" in complaint("run", pitted, "--plc", url, "--bind=")
    (certificate, _), (_, key) = make_certificate(tmp_path, "one"), make_certificate(tmp_path, "other")
    (tmp_path / "login").write_text("plc:word")
    files = [f"--set=plc.certificate={certificate}", f"--set=plc.key={key}", f"--set=plc.credentials={tmp_path}/login"]
    url = f"opc.tcp://127.0.0.1:{free_port()}"
    assert "matching pair" in complaint("run", pitted, "--plc", url, "--bind=", *files)
