"""Progress through a long job, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Item_co = TypeVar("Item_co", covariant=True)
_LOG_EVERY_S = 30


class Countable(Iterable[Item_co], Protocol[Item_co]):
    def __len__(self) -> int: ...


def progress(items: Countable[Item], doing: str) -> Iterator[Item]:
    """Yield the items. A terminal shows a bar; a log gets a line every half minute."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(items, doing, total=len(items), console=Console(stderr=True), transient=True)
        return
    logged = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - logged > _LOG_EVERY_S:
            logged = time.monotonic()
            print(f"{doing}: {done} of {len(items)}", file=sys.stderr, flush=True)
        yield item
