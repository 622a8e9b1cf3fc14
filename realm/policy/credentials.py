"""Takes the credentials out of a setting's value, before that crosses to a sandbox."""

import re

from realm.policy.redaction import redacted

_URL = re.compile(
    r"(?P<scheme>\b\w{1,20}://)(?:[^\s/]*@)?(?P<host>[^\s/?#,|]*)(?P<path>[^\s?#,|]*)"
    r"(?:[?#][^\s,|]*)?"
)
#: Some registries take their token as a part of the path.
RANDOM = re.compile(r"(?=[A-Za-z_-]*\d)[\w-]{20,}")
_OPTION = re.compile(r"(?:pass|auth|key)\w*=", re.IGNORECASE)
_KEY = re.compile(r"token|secret|password|username|credential|headers?$|(^|_)env$", re.IGNORECASE)
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[\w+/=\s]*-----END \1-----")


def _bare(url: re.Match[str]) -> str:
    """One that has lost its token fails. Without it, the tool would ask the public registry."""
    is_local = url["scheme"] == "file://"
    path = url["path"] if is_local else RANDOM.sub("redacted", url["path"])
    return url["scheme"] + url["host"] + path


def harmless(value: str) -> str | None:
    """With each URL bare. None if what is left still looks as if it had a credential."""
    value = _URL.sub(_bare, value)
    return value if redacted(value) == value and not _OPTION.search(value) else None


def is_harmless_key(name: str) -> bool:
    """A key that is listed brings those beneath it, and they may be a login."""
    return not _KEY.search(name) and harmless(name) == name


def has_token_in_a_path(value: str) -> bool:
    urls = (url for url in _URL.finditer(value) if url["scheme"] != "file://")
    return any(RANDOM.search(url["path"]) or url.end("path") < url.end() for url in urls)


def certificates_in(data: bytes) -> bytes:
    """Such a file may hold a private key too."""
    return b"".join(found[0] + b"\n" for found in _CERTIFICATE.finditer(data))
