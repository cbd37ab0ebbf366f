import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from stripscan.stages.messages import Gap
from stripscan.stages.recipe import Recipe, Roll
from stripscan.tools.cli import main
from stripscan.tools.report.compare import SLACK_PX, touching
from stripscan.tools.report.panels import render
from stripscan.tools.report.text import cell
from stripscan.tools.store.notes import notes_of
from stripscan.tools.store.table import RECORD
from tests.stages.merge.marks import bands, piece
from tests.tools.report.stores import AWKWARD_IDS, BOTH_SIDES, SCALED, add_coil, crowded_spans, pictured, sample_spans


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(path.read_text())
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def boxes(self, kind):
        return [
            (float(a["x"]), float(a["width"])) for tag, a in self.elements if (tag, a.get("class")) == ("rect", kind)
        ]


def report(store, *options):
    paths = [store / "out" / f"r.{suffix}" for suffix in ("html", "csv", "json")]
    assert main(["report", str(store), *map(str, options), *(f"--out={path}" for path in paths)]) == 0
    with paths[1].open(encoding="utf-8-sig", newline="") as file:
        return Page(paths[0]), list(csv.DictReader(file)), json.loads(paths[2].read_text())


def test_a_report_tells_the_whole_coil(tmp_path):
    add_coil(tmp_path, sample_spans(), recipe=replace(SCALED, rolls=(Roll(name="Pinch roll", diameter_mm=160),)))
    page, lines, data = report(tmp_path)
    for text in "reject", "1 critical defect (limit 0)", "96%", "2.000 m 2.800 m 0.200 m lost frames", "Pinch roll":
        assert text in page.text
    assert "0.215 m from head 4.765 m from tail 20.0 × 30.0 mm" in page.text
    assert "recipe.mm_per_row 0.5" in page.text
    assert page.boxes("gap") == [(400, 40)]
    links = [value for _, attributes in page.elements for name, value in attributes.items() if name in ("src", "href")]
    assert len(links) == 8
    assert all(link.startswith("data:image/") for link in links)
    assert [line["type"] for line in lines] == ["coil", "gap", "periodic", *["defect"] * 8]
    assert [lines[3][name] for name in ("from_head_m", "from_tail_m", "contrast")] == ["0.215", "4.765", "-0.9"]
    assert (data["grade"], len(data["defects"]), data["gaps"][0]["rows"]) == ("reject", 8, [4000, 4400])
    assert report(tmp_path, "--from-tail")[0].boxes("gap") == [(560, 40)]


def test_without_a_scale_positions_are_rows(tmp_path):
    add_coil(tmp_path, sample_spans(), recipe=Recipe())
    page, lines, _ = report(tmp_path)
    assert "430 rows from head 9,530 rows from tail 40 × 60 px" in page.text
    assert lines[3]["from_head_m"] == ""


@pytest.mark.parametrize("spans", [[], list(bands([piece(10, 10)], 400))], ids=["empty", "clean so far"])
def test_a_coil_that_has_not_ended_has_not_passed(tmp_path, spans):
    add_coil(tmp_path, spans, end=False)
    page, lines, data = report(tmp_path)
    assert data["grade"] == data["totals"]["grade"] == lines[0]["grade"] == "hold"
    assert "The inspection has not ended" in page.text


@pytest.mark.parametrize("text", AWKWARD_IDS)
def test_users_text_stays_text(tmp_path, text):
    recipe = replace(SCALED, name=text, rolls=(Roll(name=text, diameter_mm=160),))
    marks = [piece(30 + 1000 * turn, 100, class_px={text: 9}) for turn in range(5)]
    add_coil(tmp_path, bands(marks, 5000), coil=text, recipe=recipe, camera=text)
    page, lines, data = report(tmp_path, "--coil", text)
    assert not {"script", "img"} & {tag for tag, _ in page.elements}
    assert text in page.text
    assert data["coil"] == text
    assert lines[0]["coil"].removeprefix("'") == text
    assert not [value for line in lines for value in line.values() if value.startswith("=")]


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("A;=1+1;", "A;'=1+1;"),
        ("-1\t+2\n @3\r=4", "'-1\t'+2\n' @3\r'=4"),
        ('A;"=1"', 'A;\'"=1"'),
        ("C-1; a=b", "C-1; a=b"),
    ],
)
def test_no_separator_starts_a_formula(text, safe):
    assert cell(text) == safe


@pytest.mark.parametrize("options", [[], ["--coil=C1"]])
def test_a_line_speaks_for_its_lanes(tmp_path, options):
    add_coil(tmp_path, [Gap(row0=0, rows=200, cause="camera_offline")], camera="line", lanes=BOTH_SIDES)
    add_coil(tmp_path, bands([], 200), camera="lower")
    data = report(tmp_path, *options)[2]
    assert (data["camera"], data["grade"]) == ("line", "hold")


def test_each_side_has_its_own_map_and_is_compared_with_itself(tmp_path):
    add_coil(tmp_path, sample_spans(), lanes=BOTH_SIDES[:1])
    add_coil(tmp_path, sample_spans(), lanes=BOTH_SIDES)
    page = report(tmp_path)[0]
    assert re.findall(r"(\w+) side : (\d)", page.text) == [("Top", "2"), ("Bottom", "6")]
    drawn = [a["class"] for _, a in page.elements if a.get("class") in ("map", "minor", "major", "critical")]
    assert drawn == ["map", "major", "critical", "map", *["minor"] * 6]
    assert report(tmp_path, "--compare")[2]["comparison"]["both"] == 2


def test_one_of_two_cameras_must_be_chosen_and_names_the_other(tmp_path, capsys):
    held = add_coil(tmp_path, bands([piece(10, 10, 50, 50)], 200), camera="upper")
    add_coil(tmp_path, bands([], 200), camera="lower")
    assert main(["report", str(tmp_path), "--coil=C1", f"--out={tmp_path / 'r.html'}"]) == 1
    assert "'lower' (pass), 'upper' (hold); choose one with --camera" in capsys.readouterr().err
    page, lines, data = report(tmp_path, "--coil=C1", "--camera=lower")
    assert f"inspection {held}: 1 major or critical defect" in page.text
    assert [(line["type"], line["grade"]) for line in lines] == [("coil", "pass"), ("other_inspection", "hold")]
    assert [other["inspection"] for other in data["others_not_passed"]] == [held]


def test_a_crowded_coil_draws_density_and_lists_every_defect(tmp_path):
    add_coil(tmp_path, crowded_spans(5000, 500_000))
    page, lines, data = report(tmp_path)
    assert len(page.elements) < 1500
    assert "image" in {tag for tag, _ in page.elements}
    assert len(data["defects"]) == sum(line["type"] == "defect" for line in lines) == 5000


@pytest.mark.parametrize("apart", [False, True], ids=["one store", "two stores"])
def test_comparing_two_inspections(tmp_path, apart):
    before = [piece(100, 100), piece(900, 500), piece(1300, 900), piece(1850, 300)]
    after = [piece(103, 98, 50, 50), piece(900, 500), piece(700, 1500)]
    other = add_coil(tmp_path / ("a" if apart else "b"), bands(before, 2000))
    spans = [*bands(after, 1800), Gap(row0=1800, rows=200, cause="overload")]
    this = add_coil(tmp_path / "b", spans, recipe=replace(SCALED, sensitivity=0.8))
    page, lines, data = report(tmp_path / "b", "--compare", *([tmp_path / "a"] if apart else []))
    assert data["comparison"] == {
        "other": other,
        "other_grade": "pass",
        "same_length": True,
        "both": 2,
        "severity_changed": 1,
        "only_this": [f"{this}-2"],
        "only_other": [f"{other}-3", f"{other}-4"],
        "only_other_in_gaps": 1,
        "changed_settings": {"recipe.sensitivity": ["1.0", "0.8"]},
    }
    assert "recipe.sensitivity 1.0 0.8" in page.text
    assert [line["comparison"] for line in lines[2:]] == ["both", "only_this", "both", "only_other", "only_other"]


def test_matching_agrees_with_trying_every_pair():
    random = np.random.default_rng(0)
    a, b = np.zeros((2, 300), RECORD)
    for boxes in a, b:
        for axis, longest in ("row", 1500), ("col", 300):
            boxes[f"{axis}0"] = random.integers(0, 4000, 300)
            boxes[f"{axis}1"] = boxes[f"{axis}0"] + (random.random(300) ** 4 * longest).astype(int) + 1
    expected = {
        (i, j)
        for i, (r0, r1, _, _, c0, c1, *_) in enumerate(a.tolist())
        for j, (s0, s1, _, _, d0, d1, *_) in enumerate(b.tolist())
        if max(r0 - s1, s0 - r1, c0 - d1, d0 - c1) < SLACK_PX
    }
    assert len(expected) > 100
    assert set(zip(*touching(a, b), strict=True)) == expected
    assert not len(touching(a, b[:0])[0])


def test_a_long_defect_s_pictures_are_joined_in_place():
    pictures = [pictured(row, col, 152, 52, step=step).picture for row, col, step in ((24, 24, 1), (224, 124, 2))]
    damaged = replace(pictures[0], png=pictures[0].png[:50])
    mask = cv2.imdecode(np.frombuffer(render([*pictures, damaged], "mask", 400), np.uint8), cv2.IMREAD_GRAYSCALE)
    boxes = cv2.connectedComponentsWithStats((mask > 127).astype(np.uint8))[2][1:, :4]
    assert boxes.tolist() == [[24, 24, 152, 52], [224, 124, 152, 52]]
    assert render([damaged], "card", 400) is None


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--coil=C9"], "no inspection of coil 'C9'"),
        (["--inspection=x"], "no inspection 'x'"),
        (["--compare"], "no earlier inspection"),
        (["--out=r.pdf"], "ends in .html"),
    ],
)
def test_a_mistake_is_named_and_spares_the_old_report(tmp_path, capsys, options, complaint):
    add_coil(tmp_path, bands([], 200))
    (tmp_path / "r.html").write_text("old")
    assert main(["report", str(tmp_path), f"--out={tmp_path / 'r.html'}", *options]) == 1
    assert complaint in capsys.readouterr().err
    assert (tmp_path / "r.html").read_text() == "old"


def test_a_damaged_store_is_named(tmp_path, capsys):
    add_coil(tmp_path, sample_spans())
    content = (tmp_path / "stripscan.db").read_bytes()
    (tmp_path / "stripscan.db").write_bytes(content[:8192].ljust(len(content), b"\xff"))
    assert main(["report", str(tmp_path), f"--out={tmp_path / 'r.html'}"]) == 1
    assert "cannot read the store" in capsys.readouterr().err


def test_list(tmp_path, capsys):
    ids = [add_coil(tmp_path, bands([], 200), coil=coil) for coil in ("A", "B")]
    assert main(["report", str(tmp_path), "--list"]) == 0
    assert re.findall(r"(?m)^(\w+) .* pass .* (\w)$", capsys.readouterr().out) == [(ids[1], "B"), (ids[0], "A")]


def test_notes_of_format_1_open(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "samples" / "notes-v1.db", tmp_path / "notes.db")
    with notes_of(tmp_path) as notes:
        (review,) = notes.reviews()
        assert (review.verdict, review.class_, review.user) == ("real", "pit", "anna")
        assert render(notes.pictures(review.inspection, review.number), "outline", 100)
        assert (notes.acknowledged(review.inspection), notes.cleared("camera")) == ({"0123456789ab-1": 0}, 7)
