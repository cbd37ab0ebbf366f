import sqlite3
from contextlib import closing

import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.database import connect
from stripscan.stages.publish.settings import StoreSettings
from stripscan.tools.api import inspect, load_config
from stripscan.tools.cli import main
from stripscan.tools.generate import Coil
from stripscan.tools.retention import Retention


@pytest.fixture
def store(tmp_path):
    """Three coils, the oldest protected, each with 4 MB of crops; and a newer recording of 4 MB."""
    picture = Coil(width=600, rows=600).with_suspect_share(0.3).render(0, 600)
    for coil in "ABC":
        config = load_config(overrides={"store.dir": tmp_path, "source.coil": coil, "store.reserve_mb": 0})
        folder = tmp_path / "crops" / list(inspect(picture, config))[-1]["inspection"] / "0"
        (folder / coil).write_bytes(bytes(4 << 20))
        (folder.parent / "size").unlink()  # noted before the file above was added
    (tmp_path / "recordings/r").mkdir(parents=True)
    (tmp_path / "recordings/r/R").write_bytes(bytes(4 << 20))
    (tmp_path / "recordings/r/recording.json").write_text("{}")
    for name in "recordings/mine/coil.mkv", "crops/labelled/0/scratch.png", "notes":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(9 << 20))
    assert main(["protect", str(tmp_path), "A"]) == 0
    return tmp_path


def kept(store):
    with closing(connect(store)) as db:
        query = "SELECT DISTINCT coil FROM coils JOIN defects USING (inspection) JOIN events USING (inspection)"
        return "".join(sorted(path.name for path in store.rglob("[ABCR]"))), "".join(
            sorted(c for (c,) in db.execute(query))
        )


def test_recordings_go_first_then_the_oldest_crops_and_never_records_or_protected_coils(store):
    for max_mb, files in (18, "ABCR"), (14, "ABC"), (10, "AC"), (0, "A"):
        Retention(store, StoreSettings(max_mb=max_mb, min_free_mb=0)).sweep()
        assert kept(store) == (files, "ABC")


def test_a_users_own_files_and_the_recording_being_replayed_stay(store):
    Retention(store, StoreSettings(max_mb=0), [str(store / "recordings/r")]).sweep()
    assert kept(store)[0] == "AR"
    assert (store / "recordings/mine/coil.mkv").exists()
    assert (store / "crops/labelled/0/scratch.png").exists()


def test_a_short_disk_sheds_too(store):
    Retention(store, StoreSettings(min_free_mb=10**12)).sweep()
    assert kept(store) == ("A", "ABC")


def test_records_expire_only_on_request_and_seq_is_not_reused(store):
    with closing(connect(store)) as db:
        (last,) = db.execute("SELECT max(seq) FROM events").fetchone()
        Retention(store, StoreSettings(min_free_mb=0, keep_records_days=1e-9)).sweep()
        assert db.execute("SELECT count(DISTINCT inspection) FROM events").fetchone() == (1,)
    assert kept(store) == ("AR", "A")
    first, *_ = inspect(Coil(width=300).render(0, 200), load_config(overrides={"store.dir": store}))
    assert first["seq"] == last + 1


def test_a_newer_or_foreign_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "stripscan.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="newer stripscan"):
        connect(tmp_path)
    (tmp_path / "stripscan.db").write_text("not a database" * 100)
    with pytest.raises(UserError, match="not a database"):
        connect(tmp_path, create=True)
