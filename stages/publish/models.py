"""The store's copies of the models that its coils were inspected with."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path


def keep_model(store: Path, model: str | None) -> Path | None:
    """Copy the model into the store, named by its SHA-256, and return where. On a full disk the copy may be missing."""
    if model is None or not Path(model).is_file():  # the detector says what is wrong with it
        return None
    with Path(model).open("rb") as file:
        copy = store / "models" / hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(model, draft := copy.with_suffix(f".{os.getpid()}"))
            draft.replace(copy)
    return copy
