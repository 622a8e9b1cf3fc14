"""The token and the API key. They are read for each request, so they can be renewed."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from realm.kernel import errors
from realm.ports import RealmError
from realm_anda.settings import AndaSettings, keeps_secrets


@dataclass(frozen=True)
class Credentials:
    token: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)

    @property
    def headers(self) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return bearer | ({"x-api-key": self.api_key} if self.api_key else {})

    def without_them(self, text: str) -> str:
        # The longer first, in case it holds the other.
        for secret in sorted(filter(None, (self.token, self.api_key)), key=len, reverse=True):
            text = text.replace(secret, "[credential]")
        return text


def _read(key: str, file: str | None, url: str) -> str | None:
    if not file:
        return None
    problem, fix = "is not a readable file with one line of ASCII", "put only the credential in it"
    if not keeps_secrets(url):
        problem, fix = "would be sent in the clear", "use a url with https, or one on this machine"
    elif os.path.isfile(file) and os.access(file, os.R_OK):
        secret = Path(file).read_text(encoding="utf-8-sig", errors="replace").strip()
        if secret and secret.isascii() and secret.isprintable():
            return secret
    raise RealmError(errors.SCHEMA_INVALID, f"{key} under [drivers.anda] {problem}", fix)


def api_key(settings: AndaSettings) -> str | None:
    return _read("api_key_file", settings.api_key_file, settings.url)


def read(settings: AndaSettings) -> Credentials:
    return Credentials(_read("token_file", settings.token_file, settings.url), api_key(settings))
