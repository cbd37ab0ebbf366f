"""The meaning of the tags, the plant's settings, and their stored formats."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import msgspec
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import Alarm, CoilEnded, Defect, Published
from stripscan.stages.publish.log import encode, topic
from stripscan.stages.publish.plant.bookmark import Bookmark
from stripscan.stages.publish.plant.login import read_login
from stripscan.stages.publish.plant.panel import Latch, Panel
from stripscan.stages.publish.plant.tags import FAULTS, INPUTS, OUTPUTS, Write
from stripscan.tools.batch.ledger import Receipt
from stripscan.tools.config_file import load_config
from stripscan.tools.session import Session

TESTS = Path(__file__).parents[3]


def see(panel, kind, number, severity):
    event = kind(id=str(number), rows=(number, 99), cols=(0, 8), area_px=1, contrast=1, score=1, severity=severity)
    panel.add(Published(events=[(topic(event), encode(event))], seq=0, so_far=CoilEnded(), faults=[]))


def shown(panel):
    values, _ = panel.read([])
    return (values["Severity"], values["PositionRow"]) if values.get("Alarm") else None


def test_the_worst_alarm_is_shown_and_an_unseen_one_is_not_acknowledged():
    panel = Panel("minor", print, Latch())
    for number, severity in enumerate(["minor", "critical", "major", "minor"], 1):
        see(panel, Alarm, number, severity)
    assert shown(panel) == (3, 2)
    panel.write(Write("plc", {"Acknowledge": False}, alarms_shown=3))
    panel.write(Write("plc", {"Acknowledge": True}, alarms_shown=3))
    assert shown(panel) == (1, 4)
    panel.write(Write("other", {"Acknowledge": False}, alarms_shown=4))
    panel.write(Write("plc", {"Acknowledge": True}, alarms_shown=4))  # a stuck bit silences nothing
    assert shown(panel) == (1, 4)


def test_a_stuck_acknowledge_leaves_the_alarm_of_the_last_run():
    before = Panel("minor", print, Latch())
    before.write(Write("plc", {"Acknowledge": True}, alarms_shown=0))
    see(before, Alarm, 1, "major")
    panel = Panel("minor", print, before.read([])[1])
    for level, left in (True, (2, 1)), (False, (2, 1)), (True, None):
        panel.write(Write("plc", {"Acknowledge": level}, alarms_shown=1))
        assert shown(panel) == left


@pytest.fixture
def linked(tmp_path, monkeypatch):
    """Gives a camera's session, which is not run, and its panel, with no server."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr("stripscan.tools.plant.Attendant", Mock())
    monkeypatch.setattr("stripscan.tools.session.require_libraries", Mock())

    @contextmanager
    def link(more=None, **camera):
        keys = {"source.path": "genicam:", "output.bind": "", "plc.serve": "modbus://127.0.0.1:1", "camera": camera}
        with Session(load_config(overrides=keys | (more or {}))) as session:
            yield session, session._links[0]._panel

    return link


def test_an_alarm_is_kept_in_the_default_store(linked):
    with linked() as (_, panel):
        see(panel, Alarm, 1, "major")
    with linked() as (_, panel):
        assert shown(panel) == (2, 1)


def test_a_coil_whose_recipe_is_refused_starts_with_a_fault(linked):
    with linked() as (session, panel):
        see(panel, Alarm, 1, "minor")
        for values in {"CoilStart": True, "Recipe": "absent"}, {"CoilStart": False, "Recipe": ""}, {"CoilStart": True}:
            panel.write(Write("plc", values, 0))
    assert [order.faults for order in session.control.commands] == [["recipe_refused"], []]


def test_a_recipe_with_a_class_that_the_model_lacks_is_refused(linked, tmp_path):
    (tmp_path / "tin.toml").write_text('[[recipe.grading.rules]]\ngrade = "reject"\nclasses = ["scrach"]')
    with linked({"output.recipes": tmp_path, "detector.model": TESTS / "samples/net-v1.model"}) as (session, panel):
        see(panel, Alarm, 1, "minor")
        panel.write(Write("plc", {"CoilStart": True, "Recipe": "tin"}, 0))
    assert [order.faults for order in session.control.commands] == [["recipe_refused"]]


def test_a_coil_start_that_rises_before_the_camera_is_open_holds_its_coil(linked):
    with linked() as (session, panel):
        for level in False, True:
            panel.write(Write("plc", {"CoilStart": level}, 0))
    assert [order.faults for order in session.control.commands] == [["start_unseen"]]


@pytest.mark.parametrize("encoder", [None, "ChunkEncoderValue"])
def test_speed_changed_tells_of_a_wrong_scale_and_nothing_else(linked, encoder):
    with linked(features=[["AcquisitionLineRate", 2000.0]], encoder_chunk=encoder) as (_, panel):

        def changed(speed, start=False):
            panel.write(Write("plc", {"LineSpeed": speed, "CoilStart": start}, 0))
            return panel.read([])[0]["SpeedChanged"]

        assert [changed(4.0, True), changed(4.05), changed(5.0)] == [False, False, not encoder]
        assert [changed(0.0, True), changed(4.0), changed(5.0)] == [False, False, not encoder]


def test_a_defect_alarms_again_only_if_it_ends_worse():
    panel = Panel("major", print, Latch())
    see(panel, Alarm, 1, "minor")
    assert shown(panel) is None
    see(panel, Alarm, 2, "major")
    panel.write(Write("plc", {"Acknowledge": False}, alarms_shown=1))
    panel.write(Write("plc", {"Acknowledge": True}, alarms_shown=1))
    see(panel, Defect, 2, "major")
    assert shown(panel) is None
    see(panel, Defect, 1, "critical")
    assert shown(panel) == (3, 1)


@pytest.mark.parametrize(
    ("faults", "name"),
    [(["gap:no_strip@left", "stalled@right"], "stalled"), (["disk_full"], "store"), (["something new"], "other")],
)
def test_any_fault_drops_health(faults, name):
    panel = Panel("minor", print, Latch())
    assert not panel.read([])[0]["Healthy"]  # before the first row
    see(panel, Alarm, 1, "minor")
    assert panel.read([])[0]["Healthy"]
    values, _ = panel.read(faults)
    assert (values["Healthy"], FAULTS[values["Fault"] - 1]) == (False, name)


@pytest.mark.parametrize("speed", [float("nan"), float("inf"), -1.0, 0.0])
def test_a_coil_starts_whatever_is_written(speed):
    orders = []
    panel = Panel("minor", lambda order, _: orders.append(order), Latch())
    panel.write(Write("plc", {"CoilStart": True, "LineSpeed": speed}, 0))
    assert [(bool(order.coil), order.line_speed_m_s) for order in orders] == [(True, None)]


def test_values_that_do_not_fit_are_cut_or_wrap():
    tags = {tag.name: tag for tag in OUTPUTS}
    assert tags["ActiveCoil"].fit("x" + "é" * 40) == "x" + "é" * 31
    assert (tags["Heartbeat"].fit(65537), tags["PositionRow"].encode(0x10002)) == (1, [1, 2])


def test_the_manual_has_the_table_and_no_tags_overlap():
    page, registers = (TESTS.parent / "docs/plant.md").read_text(), []
    for tag in *OUTPUTS, *INPUTS:
        registers += range(tag.register, tag.register + tag.words)
        where = f"{tag.register}–{registers[-1]}" if tag.words > 1 else tag.register
        assert f"| `{tag.name}` | {where} | {tag.kind} | {tag.meaning} |" in page
    assert registers == sorted(set(registers))
    assert all(f"| {code} | `{name}` |" in page for code, name in enumerate(FAULTS, 1))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"plc.serve": "modbus://0.0.0.0:502"}, "plc.allow"),
        ({"plc.serve": "modbus://0.0.0.0:502", "plc.allow": ["0.0.0.0/0"]}, "every computer"),
        ({"plc.serve": "opc.tcp://0.0.0.0:4840"}, "plc.certificate"),
        ({"plc.serve": "127.0.0.1:502"}, "modbus://HOST:PORT"),
        ({"plc.serve": "modbus://127.0.0.1:99999"}, "modbus://HOST:PORT"),
        ({"plc.allow": ["the plc"]}, "network"),
        ({"mqtt.broker": "mqtt://127.0.0.1", "mqtt.ca": "ca.pem"}, "mqtts://"),
        ({"mqtt.topic": "a/#"}, "plant/line1"),
    ],
)
def test_unsafe_or_mistyped_settings_are_refused(keys, words):
    with pytest.raises(UserError, match=words):
        load_config(overrides=keys)


@pytest.mark.parametrize("content", [b"s3cret", b"user\ns3cret", b"user:s3cret\nmore:x", b"user:s3cret\xff", None])
def test_a_bad_login_is_not_repeated(tmp_path, content):
    if content:
        (tmp_path / "s3cret").write_bytes(content)
    with pytest.raises(UserError, match="USER:PASSWORD") as refusal:
        read_login("mqtt", str(tmp_path / "s3cret"))
    assert "s3cret" not in str(refusal.value)


def test_a_password_is_not_sent_in_the_clear(monkeypatch):
    broker = pytest.importorskip("stripscan.stages.publish.plant.broker", reason="install the extra `plant`")
    monkeypatch.setenv("STRIPSCAN_MQTT_LOGIN", "mill:word")
    with pytest.raises(UserError, match="mqtts://"):  # building a connection does not open it
        broker.Connection(load_config(overrides={"mqtt.broker": "mqtt://broker.invalid"}).mqtt, "")


def test_version_1_of_the_stored_formats_opens(tmp_path):
    feeder = pytest.importorskip("stripscan.stages.publish.plant.feeder", reason="install the extra `plant`")
    store = shutil.copytree(TESTS / "samples/plant-v1", tmp_path / "store")
    assert shown(Panel("minor", print, Bookmark(store, "plc", "camera", Latch).load())) is not None
    cursor = Bookmark(store, "mqtt", "camera", feeder.Cursor)
    assert cursor.load().seq > 0
    (receipt,) = store.glob("batch/*.json")
    assert msgspec.json.decode(receipt.read_bytes(), type=Receipt).inspection
    cursor.path.write_text("{")
    assert cursor.load().seq == 0  # so everything is sent again, and nothing lost
