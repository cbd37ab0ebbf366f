import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from stripscan.stages.publish.settings import OutputSettings
from stripscan.tools.outputs import BACKLOG, Outputs


def test_a_pipe_that_nobody_reads_does_not_hold_up_a_camera(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as reader, closing(Outputs(OutputSettings(events=str(pipe)), [], live=True)) as outputs:
        for number in range(2 * BACKLOG):
            outputs.write_events([("alarm", b"%d" % number)])
        faults, text = outputs.faults, reader.submit(pipe.read_text)
    assert faults == ["events_file_failing"]
    assert text.result().split()[:BACKLOG] == list(map(str, range(BACKLOG)))


def test_nor_does_it_keep_the_run_from_ending(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("stripscan.tools.outputs.PATIENCE_S", 0.1)
    os.mkfifo(pipe := tmp_path / "pipe")
    with closing(Outputs(OutputSettings(events=str(pipe)), [], live=True)) as outputs:
        outputs.write_events([("alarm", b"1")])
    assert "lacks the last events" in caplog.text
    assert pipe.read_text() == "1\n"
