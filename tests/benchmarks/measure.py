"""What the pipeline's benchmarks share."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil

from tests.system.running import free_endpoint, started


def save_looped(path, coil, repeats):
    """Write a `looping_coil` this many times over, as one .npy strip."""
    picture = np.vstack(list(coil.frames()))
    strip = np.lib.format.open_memmap(path, "w+", picture.dtype, (repeats * coil.rows, coil.width))
    strip.reshape(repeats, *picture.shape)[:] = picture
    strip.flush()  # or the kernel would write it out during the measurement
    return path


@contextmanager
def sampling(process, every_s):
    """Collects (PSS in MB, open files) over a command and its children."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(every_s):
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                samples.append((sum(p.memory_full_info().pss for p in family) / 1e6, sum(p.num_fds() for p in family)))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def timed_run(source, folder, *options, sample_s=3600):
    """`stripscan run` with the store and a subscriber on. Returns its summary, with `wall_s` and `pss_mb` added."""
    endpoint, summary = free_endpoint(), folder / "summary.json"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    arguments = source, "--bind", endpoint, "--wait-for-subscriber", "--out", folder / "store", "--summary", summary
    with started("listen", endpoint, **quiet):
        start_s = time.monotonic()
        with started("run", *arguments, *options, stderr=subprocess.PIPE) as run, sampling(run, sample_s) as samples:
            errors = run.communicate()[1]
            wall_s = time.monotonic() - start_s
    assert run.returncode == 0, errors
    return json.loads(summary.read_text()) | {"wall_s": wall_s, "pss_mb": max((pss for pss, _ in samples), default=0)}
