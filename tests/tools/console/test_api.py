import io
import json
import shutil
import struct
import zipfile
from contextlib import closing
from urllib.parse import quote

import numpy as np
import pytest

from stripscan.stages.messages import CoilEnd, CoilStart, Findings
from stripscan.stages.publish.database import connect
from stripscan.tools.cli import main
from stripscan.tools.console import alarms
from stripscan.tools.dataset import open_dataset
from stripscan.tools.store.table import RECORD
from tests.stages.merge.marks import WIDTH, bands, piece
from tests.tools.console.web import ask, fetch
from tests.tools.report.stores import AWKWARD_IDS, SCALED, Writer, add_coil, crowded_spans, pictured, sample_spans


def defects(url, inspection, after=0):
    content = ask(url, f"coils/{inspection}/defects?after={after}")
    start = 4 + struct.unpack_from("<I", content)[0]
    return json.loads(content[4:start])["seq"], np.frombuffer(content[start:], RECORD)


def kinds(url):
    return [alarm["kind"] for alarm in ask(url, "live")["alarms"]]


def band(index, *pieces):
    return Findings(row0=200 * index, rows=200, width=WIDTH, pieces=list(pieces))


def running(index, col, width):
    """A piece that goes right through a band."""
    return piece(200 * index, col, 200, width, head=[(col, col + width)], tail=[(col, col + width)])


def test_an_empty_store(url):
    assert (ask(url, "live")["coil"], ask(url, "coils")["coils"]) == (None, [])
    assert fetch(url, "api/export", {})[0] == 400


def test_alarms_come_most_urgent_first_and_outlast_their_coil(store, url):
    add_coil(store, sample_spans())
    add_coil(store, bands([], 200), coil="C2")
    assert kinds(url) == ["critical", "periodic", "gap", "major", *["minor"] * 6]
    first = ask(url, "live")["alarms"][:3]
    ask(url, "acknowledge", {"camera": "camera", "ranks": {alarm["id"]: alarm["rank"] for alarm in first}})
    assert kinds(url) == ["major", *["minor"] * 6]


def test_no_alarm_expires_and_a_backlog_is_counted_in_steps(store, url, monkeypatch):
    monkeypatch.setattr(alarms, "EFFORT_PER_POLL", 30 * alarms.EFFORT_PER_COIL)
    add_coil(store, sample_spans(), coil="old")
    with closing(Writer(store)) as writer:
        for number in range(45):
            writer.send(CoilStart(coil=str(number), recipe=SCALED), band(0, piece(10, 10)), CoilEnd())
    first, state = ask(url, "live"), ask(url, "live")
    assert (first["alarm_count"], first["coils_to_count"]) == (30, 16)
    assert (state["alarm_count"], state["coils_to_count"]) == (55, 0)
    assert [alarm["coil"] for alarm in state["alarms"][:6]] == [*["old"] * 4, "44", "43"]
    ask(url, "acknowledge", {"camera": "camera", "ranks": {state["alarms"][0]["id"]: 2}})
    assert kinds(url)[:4] == ["periodic", "gap", "major", "minor"]
    ask(url, "acknowledge", {"camera": "camera", "up_to_seq": state["seq"]})
    assert kinds(url) == []


def test_acknowledging_all_spares_what_came_later(store, url):
    add_coil(store, crowded_spans(500, 100_000))
    seen = ask(url, "live")
    assert (seen["alarm_count"], len(seen["alarms"])) == (503, 40)
    add_coil(store, bands([piece(10, 10)], 200), coil="C2")
    ask(url, "acknowledge", {"camera": "camera", "up_to_seq": seen["seq"]})
    assert [alarm["coil"] for alarm in ask(url, "live")["alarms"]] == ["C2"]
    ask(url, "acknowledge", {"camera": "camera", "up_to_seq": 10**9})
    add_coil(store, bands([piece(10, 10)], 200), coil="C3")
    assert [alarm["coil"] for alarm in ask(url, "live")["alarms"]] == ["C3"]


def test_a_defect_that_grows_more_severe_alarms_again(store, url):
    with closing(Writer(store)) as writer:
        writer.send(CoilStart(coil="C", recipe=SCALED), band(0, running(0, 100, 8), running(0, 900, 2)))
        ranks = {alarm["id"]: alarm["rank"] for alarm in ask(url, "live")["alarms"]}
        ask(url, "acknowledge", {"camera": "camera", "ranks": ranks})
        assert (len(ranks), kinds(url)) == (2, [])
        writer.send(band(1, running(1, 100, 8), running(1, 900, 2)), band(2))
    assert kinds(url) == ["major"]


def test_only_what_changed_is_sent_again_and_merged_alarms_vanish(store, url):
    with closing(Writer(store)) as writer:
        writer.send(CoilStart(coil="C", recipe=SCALED), band(0, piece(10, 10), running(0, 500, 4), running(0, 600, 4)))
        seq, first = defects(url, writer.inspection)
        assert first[["number", "open"]].tolist() == [(1, 0), (2, 1), (3, 1)]
        writer.send(band(1, running(1, 500, 104)), band(2))
    assert defects(url, writer.inspection, seq)[1][["number", "row1", "col1"]].tolist() == [(2, 400, 604)]
    assert defects(url, writer.inspection)[1]["number"].tolist() == [1, 2]


def test_the_console_works_while_the_pipeline_holds_the_store(store, url):
    inspection = add_coil(store, sample_spans())
    with closing(connect(store)) as db:
        db.execute("BEGIN IMMEDIATE")
        ask(url, f"coils/{inspection}/defects/1/review", {"verdict": "real"})
        ask(url, "acknowledge", {"camera": "camera", "up_to_seq": 5})
        assert ask(url, "live")["coil"]["id"] == inspection


def test_finding_coils(store, url):
    for coil, camera in ("A-100%", "top"), ("a-1000", "top"), ("B-7", "bottom"):
        add_coil(store, bands([], 200), coil=coil, camera=camera)

    def found(query):
        return [coil["coil"] for coil in ask(url, f"coils?{query}")["coils"]]

    assert found("coil=a-1") == ["a-1000", "A-100%"]
    assert found(f"coil={quote('0%')}") == ["A-100%"]
    assert (found("since=2000-01-01&skip=2"), found("before=2000-01-01")) == (["A-100%"], [])
    assert list(ask(url, "live")["cameras"]) == ["bottom", "top"]
    assert ask(url, "live?camera=top")["coil"]["coil"] == "a-1000"


def test_the_export_is_a_data_set(store, url, tmp_path, capsys):
    pieces = [pictured(50, 100, 20, 30), pictured(250, 100, class_px={"pit": 9}), pictured(450, 100)]
    pieces += [pictured(650, 100, 100, 300, step=2), pictured(850, 100, 6, 1500, step=7), pictured(1050, 100)]
    inspection = add_coil(store, bands([*pieces, pictured(1250, 100)], 1400), coil=AWKWARD_IDS[1])
    verdicts = [("real", " Zunder ü "), ("real", None), ("false", None), ("real", None), ("real", None), ("real", "x")]
    for number, (verdict, name) in enumerate(verdicts, 1):
        ask(url, f"coils/{inspection}/defects/{number}/review", {"verdict": verdict, "class": name})
    ask(url, f"coils/{inspection}/defects/6/review", {"verdict": None})
    shutil.rmtree(store / "crops")  # as retention does
    exported = ask(url, "export", {})
    assert (exported["images"], exported["left_out"]) == (4, 1)
    zipfile.ZipFile(io.BytesIO(ask(url, "export.zip"))).extractall(tmp_path)
    assert main(["console", str(store), "--export", str(tmp_path / "again")]) == 0
    for folder in exported["folder"], tmp_path / "reviewed", tmp_path / "again":
        dataset = open_dataset(folder)
        assert dataset.class_names == ("Zunder ü", "pit", "defect")
        labels = [dataset.read(entry).labels for entry in dataset.entries]
        assert [one.max() for one in labels] == [1, 2, 0, 3]
        assert [np.count_nonzero(one) for one in labels] == pytest.approx([600, 144, 0, 30_000], rel=0.01)
    assert "model-labelled" in (tmp_path / "again" / "README.txt").read_text()
    assert f"'{AWKWARD_IDS[1]}" in (tmp_path / "again" / "reviews.csv").read_text()
    assert main(["console", str(store), "--export", str(tmp_path / "again")]) == 1
    assert "already in use" in capsys.readouterr().err
    assert len(open_dataset(tmp_path / "again")) == 4


@pytest.mark.parametrize("coil", AWKWARD_IDS)
def test_a_download_s_name_is_plain(store, url, coil):
    inspection = add_coil(store, sample_spans(), coil=coil)
    name = fetch(url, f"api/coils/{inspection}/report.csv")[1].get_filename()
    assert name.removesuffix(".csv").replace("-", "").isalnum()


def test_bad_requests_are_refused_with_a_reason(store, url):
    coil = f"api/coils/{add_coil(store, sample_spans())}"
    for path, body, expected in [
        ("api/coils/nothing", None, 404),
        (f"{coil}/defects/99", None, 404),
        (f"{coil}/defects/{10**30}", None, 400),
        (f"{coil}/defects/1/other.png", None, 400),
        (f"{coil}/defects/1/mask.png?size=999999", None, 400),
        (f"{coil}/report.pdf", None, 404),
        (f"{coil}/defects/1/review", b"{\xff", 400),
        (f"{coil}/defects/1/review", {"verdict": "maybe"}, 400),
        (f"{coil}/defects/1/review", {"verdict": "real", "class": "two\nlines"}, 400),
        (f"{coil}/defects/1/review", {"verdict": "real", "class": "unknown"}, 400),
        ("api/acknowledge", {"camera": "camera", "ranks": {"x": 0}}, 400),
        ("api/preview?camera=other", None, 404),
    ]:
        status, _, content = fetch(url, path, body)
        assert (status, bool(content["error"])) == (expected, True), path
    assert ask(url, "reviews") == []
