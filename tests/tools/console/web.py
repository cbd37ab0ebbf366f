"""A console to talk to, and a browser to look at it with."""

import base64
import http.client
import json
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.system.running import started

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def fetch(url, path="", body=None, login=None, **headers):
    """The status, headers and content, which is decoded if it is JSON. A ``body`` makes it a POST."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if body is not None:
        headers.setdefault("Content-Type", "application/json")
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", f"/{path}", payload, headers)
        answer = connection.getresponse()
        content = answer.read()
    is_json = answer.headers["Content-Type"] == "application/json"
    return answer.status, answer.headers, json.loads(content) if is_json else content


def ask(url, path, body=None, **more):
    status, _, content = fetch(url, f"api/{path}", body, **more)
    assert status == 200, content
    return content


@contextmanager
def with_console(*arguments, **options):
    """A command that serves a console, and the URL that it prints."""
    with started(*arguments, stderr=subprocess.PIPE, **options) as process:
        line = process.stderr.readline()
        found = re.search(r"https?://\S+/", line)
        assert found, line + process.stderr.read()
        yield process, found[0]


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the browser tests need chromium on the PATH")
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=path, args=OFFLINE)) as browser:
        yield browser
