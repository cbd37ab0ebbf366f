"""The whole detector: against the oracle, on strip, on degenerate tiles and on real images."""

from importlib.resources import files

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from stripscan.stages.detect.dlrsd.detector import Dlrsd
from stripscan.stages.detect.dlrsd.settings import DlrsdSettings
from stripscan.stages.detect.interface import Tiles
from stripscan.stages.detect.settings import DetectorSettings
from stripscan.stages.segment.threshold import otsu_mask
from stripscan.tools.config_file import load_config
from stripscan.tools.generate import TEXTURES, Coil, Planted
from tests.benchmarks.yardstick import steel_tiles
from tests.reference import dlrsd as reference

GREY = steel_tiles(6).astype(np.float32) / 255
LEVEL = np.full_like(GREY, 0.5)
DEFAULT = Dlrsd(DetectorSettings())
PAPER = Dlrsd(load_config(str(files("stripscan.configs") / "paper.toml")).detector)


def detector(**settings):
    return Dlrsd(DetectorSettings(dlrsd=DlrsdSettings(**settings)))


def tile_with(*defects, texture="grain", vignetting=0.0):
    """A batch of one tile whose clean level is 0.5, and its true mask."""
    coil = Coil(200, 200, 7, texture=texture, margins=(0, 0), vignetting=vignetting, drift=0, defects=defects)
    return coil.render(0, 200)[None].astype(np.float32) / 255, coil.mask(0, 200) > 0


def overlap(saliency, truth):
    mask = otsu_mask(saliency)
    return (mask & truth).sum() / (mask | truth).sum()


def oracle_laplacian(features, side, *sigmas):
    adjacent = reference.adjacency(features["labels"][0], side)
    return reference.laplacian(reference.affinity(features["d"][0].T, features["centres"][0, :, :2], adjacent, *sigmas))


@pytest.mark.parametrize("grey", GREY)
def test_the_whole_chain_follows_the_oracle(grey):
    error = np.abs(DEFAULT(Tiles(grey[None])).saliency[0] - reference.saliency(grey))
    assert error.mean() < 0.6
    assert error.max() < 16


def test_the_paper_preset_runs_algorithm_2():
    features = PAPER.features(Tiles(GREY[2:3]))
    assert features["d"].shape == (1, 100, 25)
    expected = reference.paper_saliency(features["d"][0].T, oracle_laplacian(features, 10, 25, 1.6))
    actual = PAPER.maps(PAPER.solve(features)).saliency[0, ::2, ::2]
    assert np.abs(actual - 255 * expected[features["labels"][0]]).mean() < 2


@pytest.mark.parametrize("level", [None, LEVEL])
def test_a_result_depends_on_neither_batch_nor_address(level):
    together = DEFAULT(Tiles(GREY, level)).saliency
    order = [4, 4, 0, 5, 2]
    assert_array_equal(DEFAULT(Tiles(GREY[order], None if level is None else level[order])).saliency, together[order])

    def received(array, offset):
        """As another process gets it: read-only, and somewhere in a buffer."""
        return np.frombuffer(bytes(offset) + array.tobytes(), array.dtype, offset=offset).reshape(array.shape)

    for i in range(len(GREY)):
        offset = 4 * (i + 1)
        work = DEFAULT.features(Tiles(received(GREY[i : i + 1], offset), None if level is None else level[:1]))
        for step in DEFAULT.solve, DEFAULT.maps:
            work = step({name: received(array, offset) for name, array in work.items()})
        assert_array_equal(work.saliency[0], together[i])


def test_an_empty_batch():
    assert DEFAULT(Tiles(GREY[:0])).saliency.shape == (0, 200, 200)


@pytest.mark.parametrize("value", [0, 0.37, 1])
@pytest.mark.parametrize("model", [DEFAULT, PAPER])
def test_a_flat_tile_has_an_empty_map(model, value):
    flat = np.full((1, 200, 200), value, np.float32)
    for level in None, flat:
        solved = model.solve(model.features(Tiles(flat, level)))
        assert all(np.isfinite(array).all() for array in solved.values())
        assert not model.maps(solved).saliency.any()
        assert not model.foreground(solved).any()


@pytest.mark.parametrize("count", [64, 196, 400])
def test_harsh_tiles_stay_finite(count):
    y, x = np.indices((200, 200))
    random = np.random.default_rng(0).random((200, 200))
    patterns = [(x + y) % 2, x % 2, y // 4 % 2, x > 99, x / 199, x + y == 0, x + y > 0, random, random > 0.999]
    grey = np.array(patterns, np.float32)
    model = detector(superpixels=count)
    for level in None, 0 * grey, 0 * grey + 0.5, 1 - grey:
        solved = model.solve(model.features(Tiles(grey, level)))
        assert all(np.isfinite(array).all() for array in solved.values())
        assert solved["labels"].max() < count
        assert model.maps(solved).saliency[3].max() > 200


INCLUSION = Planted("inclusion", (60, 130), (40, 54), -0.14)
ON_STRIP = {
    "5 px pit": [Planted("pit", (90, 95), (90, 95), -0.4)],
    "10 px pit in a corner": [Planted("pit", (0, 10), (0, 10), -0.3)],
    "2 px scratch": [Planted("scratch", (0, 200), (71, 73), 0.4)],
    "4 px scratch": [Planted("scratch", (0, 200), (70, 74), -0.2)],
    "crease": [Planted("crease", (50, 53), (0, 200), 0.6)],
    "faint inclusion": [INCLUSION],
    "faint dark beside strong bright": [INCLUSION, Planted("scratch", (0, 200), (150, 153), 0.5)],
    "patch over most of the tile": [Planted("scratch", (0, 200), (0, 170), -0.15)],
    "patch over all of it": [Planted("scratch", (0, 200), (0, 200), -0.25)],
}


@pytest.mark.parametrize("texture", TEXTURES)
@pytest.mark.parametrize("name", ON_STRIP)
def test_defects_on_strip_keep_their_shape(name, texture):
    grey, truth = tile_with(*ON_STRIP[name], texture=texture)
    assert overlap(DEFAULT(Tiles(grey, LEVEL[:1])).saliency[0], truth) > 0.75


@pytest.mark.parametrize("texture", TEXTURES)
def test_clean_strip_is_dim(texture):
    grey, _ = tile_with(texture=texture)
    assert (DEFAULT(Tiles(grey, LEVEL[:1])).saliency > 127).mean() < 0.005


@pytest.mark.parametrize("contrast", [-0.35, 0.35])
@pytest.mark.parametrize(("kind", "cols"), [("inclusion", (120, 136)), ("patch", (80, 160))])
def test_a_lone_tile_finds_its_own_lighting_and_polarity(kind, cols, contrast):
    grey, truth = tile_with(Planted(kind, (50, 140), cols, contrast), vignetting=0.15)
    grey *= np.linspace(0.9, 1.1, 200, dtype=np.float32)
    solved = DEFAULT.solve(DEFAULT.features(Tiles(grey)))
    assert overlap(DEFAULT.maps(solved).saliency[0], truth) > 0.75
    foreground = DEFAULT.foreground(solved)[0]
    assert foreground[truth].mean() > 3 * foreground[~truth].mean()


def test_convergence_is_the_objective_of_eq_6():
    model, tiles = detector(iterations=40, rho=1.2), Tiles(GREY[:1])
    features = model.features(tiles)
    d, s = features["d"][0].T, model.solve(features)["s"][0].T
    objective = model.convergence(tiles)
    assert objective.shape == (1, 40)
    assert_allclose(
        objective[0, -1], reference.objective(d, s, oracle_laplacian(features, 14, 100, 12), 0.2, 0.1, 0.3), 1e-4
    )
    assert objective[0, -1] < 0.8 * objective[0, 0]


def test_accuracy_on_real_tiles(data):
    folder = data / "sd-saliency" / "val"
    paths = sorted((folder / "images").iterdir())
    grey = np.stack([cv2.imread(str(path), 0) for path in paths]).astype(np.float32) / 255
    masks = {path.stem: cv2.imread(str(path), 0) > 0 for path in (folder / "masks").iterdir()}
    papers_classes = np.array([path.stem[:2] in ("Pa", "Sc") for path in paths])

    def scores(model, grey):
        """AUC, F and MAE of each tile, from every seventh pixel."""
        rows = []
        for path, saliency in zip(paths, model(Tiles(grey)).saliency, strict=True):
            truth, value, mask = (each.ravel()[::7] for each in (masks[path.stem], saliency, otsu_mask(saliency)))
            f = 1.3 * (truth & mask).sum() / (0.3 * truth.sum() + mask.sum())
            rows.append((roc_auc_score(truth, value), f, np.abs(value / 255 - truth).mean()))
        return np.array(rows)

    default = scores(DEFAULT, grey)
    assert (default.mean(axis=0)[:2] >= (0.93, 0.70)).all()
    assert (default[papers_classes].mean(axis=0)[:2] >= (0.88, 0.65)).all()
    assert default[papers_classes, 2].mean() <= 0.13
    assert default[:, 1].mean() >= scores(detector(decompose=False), grey)[:, 1].mean() + 0.03

    noise = np.random.default_rng(0).normal(size=grey.shape) * np.sqrt((grey**2).mean(axis=(1, 2), keepdims=True) / 10)
    assert scores(DEFAULT, np.clip(grey + noise, 0, 1).astype(np.float32))[papers_classes, 0].mean() >= 0.80
