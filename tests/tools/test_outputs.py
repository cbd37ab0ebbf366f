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
