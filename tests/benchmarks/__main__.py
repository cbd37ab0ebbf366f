"""Every speed benchmark, one after another: ``python -m tests.benchmarks``. Run it on a quiet machine."""

import subprocess
import sys

for name, *options in (
    ["dlrsd"],
    ["assembly"],
    ["screen"],
    ["sources"],
    ["throughput"],
    ["live"],
    ["live", "--overload"],
    ["interfaces"],
    ["console"],
    ["plant"],
):
    print("\n##", name, *options, flush=True)
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}", *options], check=True)
