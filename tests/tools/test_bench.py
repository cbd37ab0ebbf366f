import json
import re

from stripscan.tools.api import load_config
from stripscan.tools.endless import EndlessSession, looping_coil
from tests.system.running import complaint, stripscan


def test_bench_turns_its_measured_rate_into_a_line_speed(tmp_path):
    options = "--width=1000", "--resolution=0.5", "--speed=1000", "--seconds=1", "--set=runtime.delay_ms.merge=20"
    output = stripscan("bench", *options, "--summary", tmp_path / "summary.json").stdout
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (
        re.search(r"([\d.]+) m/s at 0.5", output)[1] == f"{summary['rows_total'] / summary['seconds'] * 0.5 / 1000:.1f}"
    )
    assert "Limiting stage: merge; it is serial" in output
    assert "too slow" in output
    assert "--width" in complaint("bench", "--width=100000")


def test_the_endless_strip_outlasts_its_file(tmp_path):
    strip = looping_coil(400, 0, megapixels=1).save(tmp_path / "loop.npy")
    with EndlessSession(load_config(overrides={"source.path": strip, "output.bind": ""})) as session:
        assert any(batch.so_far and batch.so_far.rows_inspected > 20_000 for batch in session)
