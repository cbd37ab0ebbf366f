import os
from pathlib import Path

import pytest

# Tests run side by side, so library threads would only contend.
for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM":
    os.environ.setdefault(name, "1")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    folder = os.environ.get("STRIPSCAN_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set STRIPSCAN_DATA to the folder of public data sets")
    return Path(folder).resolve()


def pytest_sessionfinish(session):
    """Where everything is provided, a skip is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("STRIPSCAN_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
