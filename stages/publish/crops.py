"""Pictures of defects, as ``crops/INSPECTION/THOUSAND/NUMBER_ROW_COL_STEP.png`` in the store."""

from pathlib import Path

from stripscan.stages.messages import Picture
from stripscan.stages.publish.database import split_id

FOLDER = "crops"


def _folder(store: Path, defect_id: str) -> tuple[Path, int]:
    inspection, number = split_id(defect_id)
    return store / f"{FOLDER}/{inspection}/{number // 1000}", number


def write_crop(store: Path, defect_id: str, picture: Picture) -> None:
    folder, number = _folder(store, defect_id)
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{number}_{picture.row0}_{picture.col0}_{picture.step}.png"
    try:
        path.write_bytes(picture.png)
    except OSError:
        path.unlink(missing_ok=True)
        raise


def read_crops(store: Path, defect_id: str) -> list[Picture]:
    """A defect has one for each of its first few bands, or none once retention has shed them."""
    folder, number = _folder(store, defect_id)
    pictures = []
    for path in folder.glob(f"{number}_*.png"):
        row0, col0, step = map(int, path.stem.split("_")[1:])
        pictures.append(Picture(row0, col0, step, path.read_bytes()))
    return sorted(pictures, key=lambda picture: (picture.row0, picture.col0))
