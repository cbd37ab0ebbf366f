import os
import subprocess
import sys

KERNEL = """
import numpy as np
from stripscan.stages.jit import array, kernel

@kernel((array("float32", 1),))
def doubled(values):
    return values * 2

print(doubled(np.ones(3, np.float32)).sum(), sum(doubled.stats.cache_hits.values()))
"""


CALLER = """
from stripscan.stages.jit import kernel
from helper import OFFSET, scaled

@kernel("(int64,)")
def total(value):
    return scaled(value) + OFFSET

print(total(1))
"""
HELPER = """
from stripscan.stages.jit import kernel

OFFSET = {}

@kernel()
def scaled(value):
    return value * {}
"""


def test_the_cache_sees_a_change_to_a_helper_or_a_constant_in_another_file(tmp_path):
    (tmp_path / "script.py").write_text(CALLER)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    for offset, factor in (10, 1), (10, 2), (20, 2):
        (tmp_path / "helper.py").write_text(HELPER.format(offset, factor))
        assert (
            int(subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment)) == offset + factor
        )


def test_kernels_are_cached_and_a_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    (tmp_path / "script.py").write_text(KERNEL)

    def run(cache):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        done = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
        return done.stdout.strip(), "compiling" in done.stderr

    assert [run("cache"), run("cache")] == [("6.0 0", True), ("6.0 1", False)]
    for path in (tmp_path / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    assert [run("cache")[0], run("cache")[0]] == ["6.0 0", "6.0 1"]
    assert run("script.py/cache") == ("6.0 0", True)
