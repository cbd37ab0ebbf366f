import re
import tomllib
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from stripscan.stages.config import Config
from stripscan.stages.events import CoilEnded
from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import CoilEnd, CoilStart, Findings, Gap
from stripscan.stages.publish.log import Log
from stripscan.stages.publish.recovery import close_interrupted
from stripscan.stages.publish.settings import StoreSettings
from stripscan.stages.publish.stage import Publish
from stripscan.stages.recipe import GradeRule, Grading, Recipe, SeverityRule
from tests.stages.merge.marks import WIDTH, bands, inspect, piece

LENIENT = Recipe(grading=Grading(standard_rules=False, roll_mark="pass", max_uninspected=0.1, max_degraded=0.1))


def graded(spans, recipe=None, **options):
    end = inspect(spans, recipe, **options)[-1]
    return end.grade, end.reasons


def clean(row0, rows, **more):
    return Findings(row0=row0, rows=rows, width=WIDTH, **more)


@pytest.mark.parametrize(
    ("pieces", "grade", "reasons"),
    [
        ([], "pass", []),
        ([piece(10, 10)], "pass", []),
        ([piece(10, 10, 50, 50)], "hold", ["1 major or critical defect (limit 0)"]),
        (
            [piece(10, 10, 50, 50, -0.9)],
            "reject",
            ["1 critical defect (limit 0)", "1 major or critical defect (limit 0)"],
        ),
    ],
)
def test_default_rules(pieces, grade, reasons):
    assert graded(bands(pieces, 1000)) == (grade, reasons)


@pytest.mark.parametrize(("pits", "grade"), [(2, "pass"), (3, "reject")])
def test_a_rule_counts_only_its_classes(pits, grade):
    recipe = Recipe(grading=Grading(rules=(GradeRule(grade="reject", classes=("pit",), max_count=2),)))
    names = ["pit"] * pits + ["stain"] * 5
    pieces = [piece(10, 100 * index, class_px={name: 100}) for index, name in enumerate(names)]
    assert graded(bands(pieces, 1000), recipe)[0] == grade


@pytest.mark.parametrize("within_m", [None, 2])
@pytest.mark.parametrize("doubt", [{}, {"class_px": {"unknown": 9}}, {"class_px": {"stain": 9}, "degraded": True}])
def test_a_defect_that_may_be_of_a_rule_s_class_holds_the_coil(doubt, within_m):
    rule = GradeRule(grade="reject", severity="major", classes=("pit",), max_count=1, within_m=within_m)
    recipe = Recipe(mm_per_row=1, mm_per_col=1, grading=Grading(rules=(rule,), standard_rules=False))
    pit = piece(10, 10, 50, 50, class_px={"pit": 9})
    grade, (reason,) = graded(bands([pit, piece(10, 500, 50, 50, **doubt)], 1000), recipe)
    assert grade == "hold"
    assert "that may be of class pit" in reason
    assert graded(bands([pit, piece(10, 500, **doubt)], 1000), recipe) == ("pass", [])  # too slight for the rule


@pytest.mark.parametrize("class_px", [{}, {"stain": 9}])
def test_the_manual_s_example_rejects_a_critical_defect(class_px):
    manual = (Path(__file__).parents[3] / "docs" / "reports.md").read_text()
    recipe = msgspec.convert(tomllib.loads(re.findall(r"(?s)```toml\n(.*?)```", manual)[0])["recipe"], Recipe)
    assert graded(bands([piece(10, 10, 150, 600, -0.9, class_px=class_px)], 1000), recipe)[0] == "reject"


@pytest.mark.parametrize(("last_row", "reasons"), [(7100, []), (6900, ["more than 2 defects within 2 m, from 5.0 m"])])
def test_a_rule_for_a_stretch(last_row, reasons):
    recipe = Recipe(mm_per_row=1, mm_per_col=1, grading=Grading(rules=(GradeRule(max_count=2, within_m=2),)))
    pieces = [piece(row, row % 1900) for row in (0, 1500, 5000, 6000, last_row, 12_000)]
    assert graded(bands(pieces, 13_000), recipe)[1] == reasons


def test_rules_that_are_given_add_to_the_standard_ones():
    severity, rules = (SeverityRule(classes=("pit",)),), (GradeRule(classes=("pit",), max_count=9),)
    recipe = Recipe(severity=severity, grading=Grading(rules=rules))
    assert graded(bands([piece(10, 10, 50, 50, -0.9, class_px={"stain": 9})], 1000), recipe)[0] == "reject"


def test_a_stretch_needs_the_scale():
    with pytest.raises(ValueError, match="need the scale"):
        Recipe(grading=Grading(rules=(GradeRule(within_m=2),)))


def test_by_default_one_uninspected_row_holds_a_coil():
    spans = [clean(0, 10**6), Gap(row0=10**6, rows=1, cause="lost_frames")]
    assert graded(spans)[0] == "hold"
    assert graded(spans, LENIENT) == ("pass", [])


@pytest.mark.parametrize(
    ("spans", "reason"),
    [
        ([], "nothing was inspected"),
        ([clean(0, 899), Gap(row0=899, rows=101, cause="overload")], "101 rows not inspected (10.1%, limit 10%)"),
        ([clean(0, 899), clean(899, 101, degraded=True)], "101 rows degraded (10.1%, limit 10%)"),
        ([clean(0, 999), Gap(row0=999, rows=1, cause="lighting")], "health fault: gap:lighting"),
        ([clean(0, 200, min_contrast=0.5)], "health fault: low_sensitivity"),
        (
            [clean(0, 200), *(Gap(row0=200, rows=0, cause="camera_offline", arrived_ns=s * 10**9) for s in (1, 3))],
            "a gap of unknown length",
        ),
    ],
)
def test_no_rules_let_a_doubtful_coil_pass(spans, reason):
    assert graded(spans, LENIENT) == ("hold", [reason])


def test_an_interrupted_coil_is_held_and_a_rejected_one_stays_so():
    assert graded([clean(0, 200)], LENIENT, stopped=True) == ("hold", ["the inspection was interrupted"])
    assert graded(bands([piece(10, 10, 50, 50, -0.9)], 200), stopped=True)[0] == "reject"


def test_a_coil_whose_run_died_is_held(tmp_path):
    config = Config(store=StoreSettings(dir=str(tmp_path), reserve_mb=0))
    merge = Merge(config)
    with closing(Publish(config)) as publish:
        for message in CoilStart(coil="C", recipe=Recipe()), *bands([piece(10, 10)], 200):
            so_far = publish.process(merge.process(message)).so_far
    assert so_far.grade == "pass"
    with closing(Log(tmp_path, config.camera.name)) as log:
        end = msgspec.json.decode(close_interrupted(log)[-1][1], type=CoilEnded)
    assert (end.grade, end.reasons) == ("hold", ["the inspection was interrupted"])


@pytest.mark.parametrize("failing", ["alarm", "coil_end"])
def test_a_coil_that_lost_events_is_held(tmp_path, failing):
    config = Config(store=StoreSettings(dir=str(tmp_path), reserve_mb=0))
    merge = Merge(config)
    with closing(Publish(config)) as publish, closing(Log(tmp_path, "other")) as log:
        log.db.execute(
            f"CREATE TRIGGER full BEFORE INSERT ON events WHEN new.type = '{failing}' BEGIN SELECT raise(FAIL, ''); END"
        )
        for message in CoilStart(coil="C", recipe=Recipe()), *bands([piece(10, 10)], 200), CoilEnd():
            batch = publish.process(merge.process(message))
    end = msgspec.json.decode(batch.events[-1][1], type=CoilEnded)
    assert (end.grade, end.reasons) == ("hold", ["some events could not be stored"])
