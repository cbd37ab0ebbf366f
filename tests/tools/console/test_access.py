import shutil
import ssl
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from stripscan.pipeline.errors import UserError
from stripscan.tools.console.launch import Options
from stripscan.tools.console.logins import Logins
from stripscan.tools.console.server import MAKE_CERTIFICATE, serving
from tests.system.running import complaint, stripscan
from tests.tools.console.web import ask, fetch
from tests.tools.report.stores import add_coil, sample_spans

ACK = {"camera": "camera"}


def test_only_its_own_pages_may_use_it(url):
    port = urlsplit(url).port
    for host in f"127.0.0.1:{port}", "localhost:9000", f"[::1]:{port}":
        assert fetch(url, "api/acknowledge", ACK, Host=host, Origin=f"http://{host}")[0] == 200
    for headers in (
        {"Host": f"elsewhere.example:{port}"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
    ):
        assert fetch(url, "api/live", **headers)[0] == fetch(url, "api/acknowledge", ACK, **headers)[0] == 403
    assert fetch(url, Sec_Fetch_Site="cross-site")[0] == 200  # a link from the plant's intranet
    assert fetch(url, "api/acknowledge", ACK, Content_Type="text/plain")[0] == 415
    assert fetch(url, "api/acknowledge", b"", Content_Length="70000")[0] == 413
    assert "default-src 'self'" in fetch(url)[1]["Content-Security-Policy"]
    assert fetch(url, "../app.py")[0] == fetch(url, "%2e%2e/app.py")[0] == 404


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"address": "0.0.0.0:0"}, "openssl req .* --certificate"),
        ({"address": "0.0.0.0:0", "certificate": "console.pem"}, "--add-user"),
        ({"address": "0", "hosts": ("console.example",)}, "--add-user"),
    ],
)
def test_it_will_not_serve_other_computers_without_a_certificate_and_a_login(store, options, cure):
    with pytest.raises(UserError, match=cure), serving(Options(str(store), **options)):
        pass


def test_logins(store):
    inspection = add_coil(store, sample_spans())
    stripscan("console", store, "--add-user=anna", input="pässword: 1\n")
    assert "pässword" not in (store / "logins.json").read_text()
    assert (store / "logins.json").stat().st_mode & 0o077 == 0
    with serving(Options(str(store), "0", ("console.example",))) as url:
        for path in "", "main.js", "api/live", f"api/coils/{inspection}/report.csv":
            assert fetch(url, path)[0] == 401
        review = f"coils/{inspection}/defects/1/review", {"verdict": "real"}
        assert ask(url, *review, login="anna:pässword: 1", Host="Console.Example")["user"] == "anna"
        assert fetch(url, login="anna:wrong")[0] == fetch(url, login="bert:pässword: 1")[0] == 401
        assert fetch(url, Authorization="Basic ???")[0] == 401
        Logins(store).add("anna", "another password")
        assert fetch(url, login="anna:pässword: 1")[0] == 401
        assert fetch(url, login="anna:another password")[0] == 200
        Logins(store).remove("anna")
        assert fetch(url, login="anna:another password")[0] == 401
    with pytest.raises(UserError, match="too short"):
        Logins(store).add("anna", "short")


def test_logins_of_format_1_open(store):
    shutil.copy(Path(__file__).parents[2] / "samples" / "logins-v1.json", store / "logins.json")
    assert Logins(store).prove("anna", "a sample password")


@pytest.mark.skipif(not shutil.which("openssl"), reason="making a certificate needs openssl")
def test_https(store, tmp_path):
    pem = tmp_path / "console.pem"
    with pytest.raises(UserError, match="PEM"), serving(Options(str(store), "0", certificate=str(pem))):
        pass
    command = MAKE_CERTIFICATE.format(name="localhost,IP:127.0.0.1")
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    assert pem.stat().st_mode & 0o077 == 0
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=pem))
    )
    with serving(Options(str(store), "0", certificate=str(pem))) as url, opener.open(url) as answer:
        assert (url[:6], answer.status) == ("https:", 200)


def test_mistakes_are_named(store, url, tmp_path):
    assert "holds no store" in complaint("console", tmp_path / "nothing", "--listen=0")
    assert "already in use" in complaint("console", store, f"--listen={urlsplit(url).port}")
