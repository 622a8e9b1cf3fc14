"""Turns what an Anda server says when it refuses into an error that names the setting to change."""

import re

from realm.ports import Code, RealmError
from realm_anda.credentials import Credentials
from realm_anda.settings import ANDA_CALL_FAILED

WANTS_API_KEY = "missing or invalid x-api-key"
TOKEN_NEEDS = "a token counts only on Anda 0.11.2 or later, with its signer in ed25519_pubkeys"

#: By the server's own words.
_FIXES = {
    WANTS_API_KEY: "set api_key_file under [drivers.anda] to a file that holds the server's key",
    "bearer token": "put a current CWT in token_file, signed by a key that the server trusts",
    "anonymous caller not allowed": f"set token_file under [drivers.anda]; {TOKEN_NEEDS}",
    "caller is not allowed|caller does not have permission": (
        "use a token whose subject is the engine's controller or a manager"
    ),
    r"invalid engine id|^engine \S+ not found": (
        'set engine under [drivers.anda] to an engine\'s principal, or to "default"'
    ),
}


def refusal(
    said: object, sent: Credentials, status: int | None = None, code: Code = ANDA_CALL_FAILED
) -> RealmError:
    text = sent.without_them(str(said)).strip()[:1000]
    otherwise = "see the server's log"
    if status in (401, 403):
        otherwise = "check token_file and api_key_file under [drivers.anda], and any proxy between"
    fix = next((fix for words, fix in _FIXES.items() if re.search(words, text)), otherwise)
    if status is None:
        return RealmError(code, f"Anda says: {text}", fix)
    return RealmError(code, f"the server answers with status {status}: {text or 'no reason'}", fix)
