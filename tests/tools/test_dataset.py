"""Data sets as people save them."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from stripscan.pipeline.errors import UserError
from stripscan.tools.dataset import open_dataset

SHAPE = (60, 80)
LABELS = np.zeros(SHAPE, np.uint8)
LABELS[8:24, 8:32], LABELS[40:56, 48:72] = 1, 2
TRUTH = LABELS > 0
WHITE = TRUTH * np.uint8(255)


def make(folder, masks, classes=None):
    (folder / "images").mkdir(parents=True)
    (folder / "masks").mkdir()
    for name, mask in masks.items():
        Image.fromarray(np.full(SHAPE, 128, np.uint8)).save(folder / "images" / f"{name.split('.')[0]}.png")
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(folder / "masks" / name)
    if classes is not None:
        (folder / "classes.txt").write_bytes(classes)
    return folder


def palette(indices, *colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([part for colour in colours for part in colour])
    return image


def layer(colour):
    return np.dstack([np.broadcast_to(np.uint8(colour), (*SHAPE, 3)), WHITE])


SOFT = cv2.blur(WHITE, (3, 1))
BINARY = {
    "zero_one.png": TRUTH.astype(np.uint8),
    "white.png": WHITE,
    "white.bmp": WHITE,
    "white.jpg": WHITE,
    "one_bit.png": TRUTH,
    "sixteen_bit.png": TRUTH * np.uint16(65535),
    "float.tif": (SOFT / 255).astype(np.float32),
    "anti_aliased.png": SOFT,
    "anti_aliased_palette.png": Image.fromarray(SOFT).quantize(),
    "red.png": np.dstack([WHITE // 2, 0 * WHITE, 0 * WHITE]),
    "red_layer.png": layer((255, 0, 0)),
    "black_layer.png": layer((0, 0, 0)),
    "palette.png": palette(TRUTH, (0, 0, 0), (128, 0, 0)),
    "reordered_palette.png": palette(~TRUTH, (255, 255, 255), (0, 0, 0)),
    "two_greys.png": LABELS * np.uint8(100),
}


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("classes", [None, b"crack\n"])
def test_every_way_to_save_a_plain_mask_gives_the_same_labels(tmp_path, name, classes):
    dataset = open_dataset(make(tmp_path, {name: BINARY[name]}, classes))
    np.testing.assert_array_equal(next(iter(dataset)).labels, TRUTH)
    assert dataset.class_names == (("crack",) if classes else ())


@pytest.mark.parametrize(
    "mask",
    [
        LABELS,
        LABELS.astype(np.uint16),
        np.dstack([LABELS] * 3),
        palette(LABELS, (0, 0, 0), (128, 0, 0), (0, 128, 0)),
        palette(LABELS, (255, 255, 255), (128, 0, 0), (0, 128, 0)),
        palette(LABELS, (0, 0, 0), (120, 120, 120), (255, 255, 255)),
        palette(2 - LABELS, (2, 2, 2), (1, 1, 1), (0, 0, 0)),
    ],
)
def test_every_way_to_save_classes_gives_the_same_labels(tmp_path, mask):
    dataset = open_dataset(make(tmp_path, {"a.png": mask}, "\ufeffpit \r\nZunder ä\r\n\r\n".encode()))
    np.testing.assert_array_equal(next(iter(dataset)).labels, LABELS)
    assert dataset.class_names == ("pit", "Zunder ä")


def test_unnamed_classes_are_numbered(tmp_path):
    assert open_dataset(make(tmp_path, {"a.png": LABELS})).class_names == ("class 1", "class 2")


def test_masks_of_one_and_of_white_are_one_class(tmp_path):
    dataset = open_dataset(make(tmp_path, {"a.png": WHITE, "b.png": WHITE // 255, "c.png": 0 * WHITE}))
    assert dataset.class_names == ()
    assert [example.labels.max() for example in dataset] == [1, 1, 0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_drawn_on_a_turned_photograph_lands_on_its_defect(tmp_path, orientation):
    make(tmp_path, {})
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray((LABELS == 1) * np.uint8(255)).save(tmp_path / "images/a.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "images/a.jpg") as photograph:
        ImageOps.exif_transpose(photograph).point(lambda grey: 255 * (grey > 128)).save(tmp_path / "masks/a.png")
    (example,) = open_dataset(tmp_path)
    np.testing.assert_array_equal(example.labels, example.pixels > 128)


def test_depth_and_colour_are_kept(tmp_path):
    make(tmp_path, dict.fromkeys(["a.png", "b.png", "c.png"], WHITE))
    Image.fromarray(np.full(SHAPE, 2048, np.uint16)).save(tmp_path / "images/a.png")
    Image.new("RGB", SHAPE[::-1], (200, 90, 40)).save(tmp_path / "images/b.png")
    Image.new("RGB", SHAPE[::-1], (90, 90, 90)).save(tmp_path / "images/c.png")
    deep, coloured, grey = open_dataset(tmp_path)
    assert deep.grey.mean() == pytest.approx(0.5, abs=0.001)
    assert coloured.colour[0, 0].tolist() == [200, 90, 40]
    assert grey.colour is None


@pytest.mark.parametrize(
    ("masks", "classes", "message"),
    [
        ({"a.png": WHITE[1:], "b.png": WHITE.T}, None, "a.png is 80×59 for an image of 80×60, b.png is 60×80"),
        ({"a.png": LABELS}, b"pit\n", r"values 1 to 1, but others are in a.png \(2\)"),
        ({"a.png": WHITE}, b"pit\ndent\n", r"a.png \(255\)"),
        ({"a.jpg": LABELS}, None, "a.jpg holds class numbers"),
        ({"a.png": WHITE, "a.bmp": WHITE}, None, "several files called a"),
        ({"a.png": LABELS}, b"pit\n\ndent\n", "one name on each line"),
        ({"a.png": LABELS}, b"# our classes\npit\ndent\n", "line 1 is not a class name"),
        ({"a.png": LABELS}, b"pit\npit\n", "repeats a name"),
        ({"a.png": LABELS}, b"_background_\npit\ndent\n", "remove that line"),
        ({"a.png": LABELS}, "pit\ndent\n".encode("utf-16"), "UTF-8"),
        ({}, None, "has no images"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, masks, classes, message):
    with pytest.raises(UserError, match=message):
        open_dataset(make(tmp_path, masks, classes))


def test_missing_and_damaged_masks_are_named(tmp_path):
    make(tmp_path, {f"{index}.png": WHITE for index in range(12)})
    (tmp_path / "masks/3.png").write_bytes((tmp_path / "masks/3.png").read_bytes()[:60])
    with pytest.raises(UserError, match=r"cannot read the mask .*3\.png"):
        open_dataset(tmp_path)
    for index in range(2, 12):
        (tmp_path / f"masks/{index}.png").unlink()
    with pytest.raises(UserError, match=r"no mask for 2\.png, 3\.png, .* and 2 more"):
        open_dataset(tmp_path)


def test_the_folder_above_a_data_set_points_to_it(tmp_path):
    make(tmp_path / "train", {"a.png": WHITE})
    with pytest.raises(UserError, match=r"name one of .*train"):
        open_dataset(tmp_path)
