from dataclasses import replace

import numpy as np
import pytest

from stripscan.tools.generate import KINDS, TEXTURES, Coil, Planted, match


@pytest.mark.parametrize("bits", [8, 12])
def test_the_saved_strip_is_the_picture_however_it_is_cut(tmp_path, bits):
    coil = Coil(width=700, rows=950, bits=bits).with_defects(5)
    picture = np.load(coil.save(tmp_path / "coil.npy"))
    assert np.array_equal(picture, np.vstack(list(coil.frames(77))))
    assert coil.white / 3 < picture.max() <= coil.white
    assert not np.array_equal(picture, replace(coil, seed=1).render(0, coil.rows))


@pytest.mark.parametrize("texture", TEXTURES)
def test_the_texture_has_the_stated_roughness(texture):
    coil = Coil(width=1000, texture=texture, bits=12, margins=(0, 0), vignetting=0, drift=0, column_pattern=0)
    picture = coil.render(0, 600)
    assert picture.std() / picture.mean() == pytest.approx(coil.roughness, rel=0.05)


def test_every_kind_is_planted_where_its_mask_and_box_say():
    coil = Coil(width=1500, rows=4000).with_defects(len(KINDS))
    mask = coil.mask(0, coil.rows)
    change = coil.render(0, coil.rows) / replace(coil, defects=()).render(0, coil.rows) - 1
    assert set(np.unique(mask)) == set(range(len(KINDS) + 1))
    assert np.abs(change[mask > 0]).min() > 0.04
    for defect in coil.defects:
        mask[slice(*defect.rows), slice(*defect.cols)] = change[slice(*defect.rows), slice(*defect.cols)] = 0
    assert not mask.any()
    assert not change.any()


def test_a_share_of_the_tiles_is_marked():
    defects = Coil(width=4000, rows=10_000).with_suspect_share(0.03).defects
    assert len({(defect.rows[0] // 200, defect.cols[0] // 200) for defect in defects}) == len(defects) == 30


def test_matching_tells_once_from_repeated_missed_and_false():
    planted = [Planted("pit", (row, row + 10), (0, 10)) for row in (0, 100, 200)]
    found = [((2, 8), (2, 8)), ((100, 103), (0, 10)), ((107, 110), (0, 10)), ((200, 210), (50, 60))]
    score = match(planted, found)
    assert (score.once, score.repeated, score.missed, score.false) == (*([one] for one in planted), found[3:])
