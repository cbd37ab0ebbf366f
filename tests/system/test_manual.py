"""The manual is true: its commands run, its links lead somewhere, and its generated pages are current."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from stripscan.tools.cli import parse
from stripscan.tools.config_file import config_from_arguments, load_config
from stripscan.tools.endless import looping_coil
from stripscan.tools.reference import pages
from tests.camera import Camera
from tests.system.running import COMMAND, free_endpoint, free_port, heartbeat, wait_until

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_generated_pages_are_current():
    stale = [name for name, text in pages().items() if (ROOT / "docs" / name).read_text() != text]
    assert stale == [], "run: python -m stripscan.tools.reference docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_configs_are_valid(page, tmp_path):
    for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for block in blocks(page, "sh"):
        for line in re.findall(r"^(?:uv run )?stripscan ([^|\n]*)", block.replace("\\\n", ""), re.MULTILINE):
            arguments = parse(shlex.split(line.replace("OPTIONS", ""), comments=True))
            if getattr(arguments, "set", None):
                arguments.config = []
                setattr(arguments, "detector.model", None)
                config_from_arguments(arguments)
    for block in blocks(page, "toml"):
        # A fragment may lean on a scale that the page sets elsewhere.
        (tmp_path / "scale.toml").write_text("[recipe]\nmm_per_row = 1\nmm_per_col = 1\n")
        (tmp_path / "block.toml").write_text(block)
        assert tomllib.loads(block)
        load_config(tmp_path / "scale.toml", tmp_path / "block.toml")


def test_the_python_example_runs(capsys):
    exec(blocks(ROOT / "docs/running.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("[220.0, 235.0]")


def test_the_commissioning_guide_up_to_the_service(tmp_path):
    """Word for word, but for the serial number, the ports, and a smaller, slower and shorter line."""
    pytest.importorskip("pymodbus", reason="needs the extra `plant`")
    if not shutil.which("mbpoll"):
        pytest.skip("needs mbpoll")
    coil, endpoint, guide = looping_coil(1000, 0.02, megapixels=4), free_endpoint(), ROOT / "docs/commissioning.md"
    coil.save(tmp_path / "sample.npy")
    camera = Camera(tmp_path / "SN1", coil.render(0, coil.rows), line_rate_hz=2000, loop=True)
    changes = {"SERIAL": "SN1", "20000.0": "2000.0", "8080": free_port(), "5020": free_port()}
    changes |= {r"--duration \d+": "--duration 2", "--speed 5": "--speed 5 --seconds 1"}
    changes |= {"--out calibration.toml": "--out calibration.toml --rows 3000"}
    changes |= {r"stripscan (run|check) ": rf"stripscan \1 --bind {endpoint} "}

    def adapted(text):
        for pattern, replacement in changes.items():
            text = re.sub(pattern, str(replacement), text)
        return text

    (tmp_path / "line.toml").write_text(adapted(blocks(guide, "toml")[0]))
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    shell = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "GENICAM_GENTL64_PATH": str(camera.cti.parent)}}
    *steps, serve, poll, _ = map(adapted, blocks(guide, "sh"))
    for step in steps:
        subprocess.run(["bash", "-ec", step], check=True, **shell)
    with subprocess.Popen(["bash", "-c", f"exec {serve}"], **shell) as run:
        try:
            wait_until(lambda: heartbeat(endpoint)["healthy"])
            subprocess.run(["bash", "-ec", poll], check=True, **shell)
            wait_until(lambda: heartbeat(endpoint)["coil"] == "A1", 30)
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == 0
    assert "PROOF" in (tmp_path / "tuning.html").read_text()


def test_the_wheel_holds_every_source_file(tmp_path):
    packages = "pipeline", "stages", "tools", "configs"
    for name in packages:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"stripscan/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*") if path.is_file()}
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-P", "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
