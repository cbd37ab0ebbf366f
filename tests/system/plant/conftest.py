import pytest

from stripscan.tools.generate import Coil
from tests.system.plant.support import Mosquitto


@pytest.fixture
def broker(tmp_path):
    """Not yet started."""
    pytest.importorskip("paho", reason="install the extra `plant`")
    mosquitto = Mosquitto(tmp_path / "mosquitto")
    yield mosquitto
    mosquitto.stop()


@pytest.fixture(scope="session")
def pitted(tmp_path_factory):
    """A strip of 8000 rows with 60 small defects."""
    coil = Coil(width=500, rows=8000, seed=2).with_defects(60, ("pit", "inclusion"))
    return coil.save(tmp_path_factory.mktemp("strips") / "pitted.npy")
