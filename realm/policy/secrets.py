"""File names that mark credentials."""

import fnmatch
import re

_NAMES = """
    .env .env.* *.env .envrc .netrc _netrc .npmrc npmrc .yarnrc .yarnrc.yml .pypirc pip.conf
    .condarc condarc .git-credentials credentials credentials.* *.credentials auth.json auth.toml
    token .token tokens.json *.token secrets secrets.json secrets.toml secrets.y*ml .pgpass
    id_rsa id_dsa id_ecdsa id_ed25519 *.key *.pem *.p12 *.pfx
    .ssh .gnupg .aws .azure .kube .docker
""".split()
_PUBLIC = {"cacert.pem", "cert.pem"}
_PATTERN = re.compile("|".join(map(fnmatch.translate, _NAMES)), re.IGNORECASE)


def looks_secret(name: str) -> bool:
    return name not in _PUBLIC and _PATTERN.match(name) is not None
