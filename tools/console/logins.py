"""Who may use a console that other computers can reach. Passwords are kept as scrypt hashes, in the store."""

import hashlib
import hmac
import os
import re
import secrets
import threading
import time
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from stripscan.pipeline.errors import UserError
from stripscan.stages.text import read_text

FILE = "logins.json"
MIN_PASSWORD = 8
PENALTY_S = 0.5


class Login(Struct):
    salt: bytes
    digest: bytes


class Book(Struct):
    version: Literal[1] = 1
    users: dict[str, Login] = {}


class Logins:
    """The file is read at each use, so a change holds at once."""

    def __init__(self, store: Path) -> None:
        self._path = store / FILE
        self._secret = secrets.token_bytes(32)
        self._proven: dict[bytes, bytes] = {}  # by a login's digest, as scrypt is too slow for every request
        self._lock = threading.Lock()

    def read(self) -> Book:
        try:
            return msgspec.json.decode(read_text(self._path), type=Book) if self._path.exists() else Book()
        except (OSError, msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"cannot read {self._path} ({error}); mend it, or delete it and add the users") from error

    def add(self, user: str, password: str) -> None:
        if not re.fullmatch(r"[\w.@-]{1,64}", user):
            raise UserError(f"{user!r} cannot name a user; use letters, digits, dots and dashes")
        if len(password) < MIN_PASSWORD:
            raise UserError(f"the password is too short; give at least {MIN_PASSWORD} characters")
        book, salt = self.read(), secrets.token_bytes(16)
        book.users[user] = Login(salt, _digest(password, salt))
        self._write(book)

    def remove(self, user: str) -> None:
        book = self.read()
        if book.users.pop(user, None) is None:
            raise UserError(f"there is no user {user!r}; the users are: {', '.join(book.users) or 'none'}")
        self._write(book)

    def knows(self, user: str, password: str) -> bool:
        """Quick: whether these have been proven before, and still hold."""
        login = self.read().users.get(user)
        return bool(login and hmac.compare_digest(self._proven.get(login.digest, b""), self._token(password)))

    def prove(self, user: str, password: str) -> bool:
        """Slow, and one at a time, which limits guessing."""
        with self._lock:
            login = self.read().users.get(user, Login(b"nobody", b""))
            if hmac.compare_digest(_digest(password, login.salt), login.digest):
                self._proven[login.digest] = self._token(password)
                return True
            time.sleep(PENALTY_S)
            return False

    def _token(self, password: str) -> bytes:
        return hmac.digest(self._secret, password.encode(), "sha256")

    def _write(self, book: Book) -> None:
        draft = self._path.with_suffix(".new")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.encode(book))
        draft.replace(self._path)


def _digest(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**15, r=8, p=1, maxmem=64 << 20)
