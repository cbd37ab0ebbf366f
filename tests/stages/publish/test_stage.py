import json
from contextlib import closing

from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import CoilStart
from stripscan.stages.publish.log import Log
from stripscan.stages.publish.recovery import close_interrupted
from stripscan.stages.publish.stage import Publish
from stripscan.tools.api import load_config
from tests.stages.merge.test_books import band, piece


def test_a_defect_whose_end_could_not_be_stored_is_not_reported_again_after_a_crash(tmp_path):
    config = load_config(overrides={"store.dir": tmp_path, "store.reserve_mb": 0, "runtime.hang_s": 0.01})
    merge = Merge(config)
    with closing(Publish(config)) as publish, closing(Log(tmp_path, "camera")) as other:

        def step(message):
            publish.restore(publish.checkpoint())
            return [
                (kind, json.loads(body)["durable"]) for kind, body in publish.process(merge.process(message)).events
            ]

        step(CoilStart(coil="c", recipe=config.recipe))
        assert step(band(0, piece((150, 200), (10, 20)))) == [("alarm", True)]
        other.db.execute("BEGIN IMMEDIATE")
        assert step(band(1)) == [("defect", False)]
        other.db.execute("ROLLBACK")
        assert step(band(2, piece((450, 460), (10, 20)))) == [("alarm", True), ("defect", True)]
        assert [kind for kind, _ in close_interrupted(other)] == ["gap", "coil_end"]
