"""A store and a cursor written by format 1 keep opening. The sample is a generated coil."""

import json
import shutil
from pathlib import Path

from stripscan.stages.publish.crops import read_crops
from stripscan.tools.generate import Coil
from tests.system.running import free_endpoint, read_lines, started, stripscan

SAMPLES = Path(__file__).parents[1] / "samples"


def test_a_format_1_store_is_reported_caught_up_from_and_added_to(tmp_path):
    store, cursor, endpoint = tmp_path / "store", tmp_path / "cursor", free_endpoint()
    shutil.copytree(SAMPLES / "store-v1", store)
    shutil.copy(SAMPLES / "cursor-v1.json", cursor)
    stripscan("report", store, "--out", tmp_path / "coil.json")
    report = json.loads((tmp_path / "coil.json").read_text())
    assert (report["totals"]["coil"], report["totals"]["rows_total"], len(report["defects"])) == ("SAMPLE", 1000, 3)
    assert all(read_crops(store, defect["id"]) for defect in report["defects"])

    strip = Coil(width=400, rows=200).save(tmp_path / "next.npy")
    with (
        (tmp_path / "heard").open("w") as out,
        started("listen", endpoint, "--cursor", cursor, "--once", stdout=out) as listener,
    ):
        stripscan(
            "run", strip, "--out", store, "--bind", endpoint, "--wait-for-subscriber", "--events", tmp_path / "new"
        )
        assert listener.wait() == 0
    heard = read_lines(tmp_path / "heard")
    assert [event["seq"] for event in heard] == list(range(4, read_lines(tmp_path / "new")[0]["seq"]))
    assert heard[-1]["type"] == "coil_end"
