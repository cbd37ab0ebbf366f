import pytest

from tests.stages.acquire.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """Builds a `Rig`, and closes its camera after the test."""
    built = []

    def build(*args, **options):
        built.append(Rig(tmp_path / str(len(built)), *args, **options))
        return built[-1]

    yield build
    for each in built:
        each.source.close()
