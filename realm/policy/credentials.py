"""Takes the credentials out of a setting's value, before that crosses to a sandbox."""

import re

from realm.policy.redaction import redacted

REDACTED = "redacted"
_URL = re.compile(
    r"(?P<scheme>\b\w{1,20}://)(?:[^\s/]*@)?(?P<host>[^\s/?#,|]*)(?P<path>[^\s?#,|]*)"
    r"(?:[?#][^\s,|\"']*)?"
)
IN_A_URL = re.compile(
    rb"https?://(?:[\w.:%+~-]{1,300}@|[!#-~]{1,500}?[?&][\w-]{0,20}(?i:token|key|sig|auth)\w{0,9}=)"
)
_PIECE = re.compile(r"[A-Za-z0-9]{10,}")
_TURN = re.compile(r"(?=[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z])")
_UUID = re.compile(r"\w{8}(-\w{4}){3}-\w{12}")
#: Its projects are named by a UUID. Elsewhere one is a token.
_AZURE = ("pkgs.dev.azure.com", ".pkgs.visualstudio.com")
#: With these, the path starts with a token.
_TOKEN_FIRST = re.compile(r"dl\.cloudsmith\.io/(?!public/|basic/)|[\w.]+\.fury\.io/[^/]+/[^/]+")
_OPTION = re.compile(
    r"(?:pass|pwd|auth|key|login)\w*[=:]|(?<!\S)--?(?:pass|key)\w*\s|\bopenssl\b.*\s-k\s",
    re.IGNORECASE | re.DOTALL,
)
_KEY = re.compile(
    r"(.*[_.:-])?(token|secret|password|username|credentials?|headers?|env|auth)", re.IGNORECASE
)
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[\w+/=\s]*-----END \1-----")


def looks_random(text: str) -> bool:
    """Whether it has a very long word, or one that keeps turning between cases and digits."""
    return any(len(one) >= 20 or len(_TURN.findall(one)) >= 4 for one in _PIECE.findall(text))


def _bare(url: re.Match[str]) -> str:
    host, parts = url["host"], url["path"].split("/")
    for number, part in enumerate(parts if url["scheme"] != "file://" else ()):
        is_token = not host.endswith(_AZURE) if _UUID.fullmatch(part) else looks_random(part)
        if is_token or (number == 1 and _TOKEN_FIRST.match(host + url["path"])):
            parts[number] = REDACTED
    return url["scheme"] + host + "/".join(parts)


def with_bare_urls(value: str) -> str:
    """One that has lost its token fails. Without it, the tool would ask the public registry."""
    return _URL.sub(_bare, value)


def harmless(value: str) -> str | None:
    """With each URL bare. None if the rest looks as if it had a credential."""
    rest = _URL.sub("", value)
    return with_bare_urls(value) if redacted(rest) == rest and not _OPTION.search(rest) else None


def is_harmless_key(name: str) -> bool:
    """A key that is listed brings those beneath it, and they may be a login."""
    return not _KEY.fullmatch(name) and with_bare_urls(name) == name


def certificates_in(data: bytes) -> bytes:
    """Such a file may hold a private key too."""
    return b"".join(found[0] + b"\n" for found in _CERTIFICATE.finditer(data))
