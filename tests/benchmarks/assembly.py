"""Which kernels the compiler vectorised on this processor: ``python -m tests.benchmarks.assembly``."""

import importlib
import pkgutil
import re

import numba
from numba.core.dispatcher import Dispatcher

from stripscan import stages

# Arithmetic on a whole register. Moves do not count, as plain copying uses them too.
PACKED = re.compile(
    r"^\tv(?:p(?:add|sub|mul|min|max|cmp|hadd|sll|srl)\w+|(?:add|sub|mul|div|min|max|cmp|fn?m)\w*p[sd])\t.*%[yz]mm",
    re.M,
)


def kernels():
    for found in pkgutil.walk_packages(stages.__path__, "stripscan.stages."):
        if "@kernel(" in found.module_finder.find_spec(found.name).loader.get_source(found.name):
            for value in vars(importlib.import_module(found.name)).values():
                if isinstance(value, Dispatcher) and value.signatures and value.__module__ == found.name:
                    yield value


def main():
    print("packed instructions on 256 bits or more, with those of its helpers; kernel")
    for kernel in kernels():
        fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)  # a kernel from the cache has no assembly
        fresh.compile(signature := kernel.signatures[0])
        count = len(PACKED.findall(fresh.inspect_asm(signature)))
        print(f"{count:5}  {kernel.__module__.removeprefix('stripscan.stages.')}.{kernel.__name__}", flush=True)


if __name__ == "__main__":
    main()
