"""What is left of a secret's contents when all that could be a credential is taken out."""

import io
import re

lazy from dotenv.parser import parse_stream

from realm.policy.credentials import looks_random, with_bare_urls
from realm.policy.secrets import is_public

_DOTENV = re.compile(r"\.env(rc)?([._-].*)?|.*\.env|\.dev\.vars(\..*)?", re.DOTALL)
# Not the last line of a key in base64, which also ends in "=".
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_.]{0,63}|[a-z_][a-z0-9_.]{0,63}|(?=.*_)\w{1,64}", re.ASCII)
_TELLING = re.compile("secret|token|pass|key|pin|auth|salt|cred|code|seed|private", re.IGNORECASE)
_SWITCHES = frozenset("true false yes no on off 0 1".split())
_WORDS = frozenset(
    """
    development dev production prod test testing staging local debug info warn warning error trace
    localhost 127.0.0.1 0.0.0.0 ::1 utc
    """.split()
)
_LOCAL_URL = re.compile(
    r"[a-z][a-z0-9+.-]{0,19}://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(:\d{1,5})?"
    r"(/([a-z_.-]{1,24}\d{0,2}|\d{1,2})?){0,4}",
    re.ASCII,
)
_NPM_CREDENTIAL = re.compile("_auth$|authtoken|password|username|token|^key$|^cert$|^otp$")
_NPM_SETTING = re.compile(r"\s*([^\s=#;]+)\s*=\s*(.*?)\s*")
#: `with_bare_urls` has dealt with that.
_URL_PATH = re.compile(r"(://[^/\s]*)/\S*")
_LONG_WITH_A_DIGIT = re.compile(r"(?=[A-Za-z_-]*\d)[\w-]{20,}")
_FROM_VARIABLE = re.compile(r'"?\$\{\w+\??\}"?')


def stand_in(name: str, data: bytes) -> bytes:
    """It is `data` itself if that holds no credential."""
    if is_public(name, data):
        return data
    clean = _dotenv if _DOTENV.fullmatch(name.lower()) else {".npmrc": _npmrc}.get(name.lower())
    if not clean:
        return b"" if data.strip() else data
    try:
        lines, whole = clean(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return b""
    return data if whole else "".join(f"{line}\n" for line in lines).encode()


def _is_harmless(key: str, value: str) -> bool:
    if _TELLING.search(key):
        return value.lower() in ("true", "false")
    if value.isascii() and value.isdigit() and "port" in key.lower():
        return len(value) <= 5
    return value.lower() in _SWITCHES | _WORDS or _LOCAL_URL.fullmatch(value) is not None


def _dotenv(text: str) -> tuple[list[str], bool]:
    """Comments go too: people keep old values in them."""
    lines: list[str] = []
    whole = "#" not in text
    for key, value, original, broken in parse_stream(io.StringIO(text)):
        if broken:
            # What follows may be the rest of a value.
            return lines, False
        if key is not None and value is not None and _VARIABLE.fullmatch(key):
            kept = value if _is_harmless(key, value) else ""
            whole &= kept == value
            lines.append(
                "export " * original.string.lstrip().startswith("export ") + f"{key}={kept}"
            )
        else:
            whole &= key is None
    return lines, whole


def _npmrc(text: str) -> tuple[list[str], bool]:
    given, lines = [line for line in text.splitlines() if line.strip()], []
    for setting in filter(None, map(_NPM_SETTING.fullmatch, given)):
        line = with_bare_urls(setting[0])
        rest = _URL_PATH.sub(r"\1", line)
        is_random = looks_random(rest) or _LONG_WITH_A_DIGIT.search(rest)
        is_credential = _NPM_CREDENTIAL.search(setting[1].lower()) or is_random
        if not is_credential or _FROM_VARIABLE.fullmatch(setting[2]):
            lines.append(line)
    return lines, lines == given
