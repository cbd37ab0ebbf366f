"""Every text file that a person gives, saved in the ways that people save them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from PIL import Image

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish import keys
from stripscan.stages.publish.plant.login import read_login
from stripscan.stages.recipe import Recipe
from stripscan.tools.config_file import load_config, load_recipe
from stripscan.tools.console.logins import Logins
from stripscan.tools.dataset import open_dataset

SAMPLES = Path(__file__).parents[1] / "samples"


# Each returns a file, its clean text, and a check that the product reads it rightly.
def config(folder):
    path = folder / "line.toml"
    return path, "[recipe]\nname = 'Weißblech'\n", lambda: load_config(path).recipe.name == "Weißblech"


def recipe(folder):
    return folder / "a.toml", "[recipe]\njoin_px = 9\n", lambda: load_recipe(folder, "a", Recipe()).join_px == 9


def classes(folder):
    for part in "images", "masks":
        (folder / part).mkdir()
        Image.fromarray(np.arange(3, dtype=np.uint8)[None]).save(folder / part / "a.png")
    return folder / "classes.txt", "pit\nZunder ä\n", lambda: open_dataset(folder).class_names == ("pit", "Zunder ä")


def login(folder):
    path = folder / "login"
    return path, "mill:a ß:c\n", lambda: vars(read_login("plc", str(path))) == {"user": "mill", "password": "a ß:c"}


def console_logins(folder):
    text = (SAMPLES / "logins-v1.json").read_text()
    return folder / "logins.json", text + "\n", lambda: len(Logins(folder).read().users) == 1


def secret_key(folder):
    path = keys.add_client(folder, "hmi") / "client.key_secret"
    secret = zmq.auth.load_certificate(path)[1]

    def check():
        socket = SimpleNamespace()  # a real one does not give its key back
        keys.secure_client(socket, path.parent)
        return socket.curve_secretkey == secret

    return path, path.read_text(), check


def admitted_key(folder):
    keys.add_client(folder, "hmi")
    path = folder / "clients/hmi.key"
    public = zmq.auth.load_certificate(path)[0]
    path.with_name("._hmi.key").write_bytes(b"\0\5\26\7")  # as macOS leaves on a memory stick

    def check():
        with zmq.Context() as context:
            authenticator = keys.guard(context, folder)
            authenticator.stop()
        return list(authenticator.certs["*"]) == [public]

    return path, path.read_text(), check


every_input = pytest.mark.parametrize(
    "make", [config, recipe, classes, login, console_logins, secret_key, admitted_key]
)


@every_input
def test_a_file_as_people_save_it_reads_the_same(tmp_path, make):
    path, text, is_right = make(tmp_path)
    for line_end in "\n", "\r\n", "\r", " \t\n":
        for saved in text, "\ufeff" + text, text.rstrip(), text + "\n\n":
            path.write_bytes(saved.replace("\n", line_end).encode())
            assert is_right()


@every_input
def test_another_encoding_or_an_empty_file_is_named(tmp_path, make):
    path, text, is_right = make(tmp_path)
    refused = [(text.encode(name), "save it as UTF-8") for name in ("utf-16", "utf-16-le")]
    refused += [(f"{text}ß".encode("cp1252"), "save it as UTF-8"), (b"", "is empty"), (b"\xef\xbb\xbf\r\n", "is empty")]
    for content, cause in refused:
        path.write_bytes(content)
        with pytest.raises(UserError, match=cause):
            is_right()


@pytest.mark.parametrize("change", [lambda key: key[:-9], lambda key: "#####" + key[5:], lambda key: "0" * 40])
def test_a_damaged_key_is_named(tmp_path, change):
    path, text, is_right = secret_key(tmp_path)
    secret = zmq.auth.load_certificate(path)[1].decode()
    path.write_text(text.replace(secret, change(secret)))
    with pytest.raises(UserError, match=r"client\.key_secret.*stripscan keys"):
        is_right()
