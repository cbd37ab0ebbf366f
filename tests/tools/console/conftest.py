import pytest

from stripscan.stages.publish.database import connect
from stripscan.tools.console.launch import Options
from stripscan.tools.console.server import serving


@pytest.fixture
def store(tmp_path):
    connect(tmp_path / "store", create=True).close()
    return tmp_path / "store"


@pytest.fixture
def url(store):
    with serving(Options(str(store), "0")) as url:
        yield url
