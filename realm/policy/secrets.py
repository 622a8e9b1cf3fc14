"""File names that mark credentials, and those that only look as if they did."""

import re

_NAMES = frozenset(
    """
    .env .envrc .dev.vars .netrc _netrc .npmrc .pypirc .pgpass .git-credentials .vault-token
    .s3cfg .boto .dockercfg kubeconfig credentials.json credentials.toml secrets.json secrets.toml
    secrets.yml secrets.yaml service-account.json serviceaccountkey.json
    """.split()
)
_STARTS = (
    ".env.",
    ".env-",
    ".env_",
    ".envrc.",
    ".dev.vars.",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
)
_ENDS = (".env", ".key", ".pem", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".tfstate")
# What editors, file managers and tools add to the name of a copy.
_COPY_ENDS = (
    *(".bak", ".backup", ".orig", ".old", ".save", ".tmp", ".un~", "~", "#", " copy"),
    *(".swp", ".swo", ".swn", ".1", ".2", ".3", " (1)", " (2)", " (3)"),
)
_NOT_SECRET_ENDS = (".pub", ".d.ts", ".md")
_FOLDERS = re.compile(
    r"/(\.(ssh|gnupg|aws|azure|kube|oci|gcloud|config/gcloud|config/gh)/|\.docker/config\.json$)"
)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|tmpl|tpl|dist|schema)s?([._-]|$)")
_PEM_LABELS = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----")
_PUBLIC_LABELS = (b"CERTIFICATE", b"CERTIFICATE REQUEST", b"PUBLIC KEY", b"PARAMETERS", b"CRL")
# Beside a toolchain, leaving out a harmless file costs little.
_NEAR_TOOLS = re.compile(
    r"npmrc|\.yarnrc(\.yml)?|pip\.conf|\.?condarc|(.*\.)?(credentials|token)|credentials\..*"
    r"|auth\.(json|toml)|tokens\.json|secrets|\.(ssh|gnupg|aws|azure|kube|docker)",
    re.DOTALL,
)


def has_secret_name(name: str) -> bool:
    """Templates have such a name too."""
    name = name.lower()
    if name in _NAMES or name.startswith(_STARTS) or name.endswith(_ENDS):
        return not name.endswith(_NOT_SECRET_ENDS)
    return name.endswith(_COPY_ENDS) and _is_copy_of_secret(name)


def _is_copy_of_secret(name: str) -> bool:
    """Takes off one ending at a time. The original may start anywhere from `first` to `last`."""
    first, last, end = 0, 0, len(name)
    while ending := next((one for one in _COPY_ENDS if name.endswith(one, first, end)), ""):
        end -= len(ending)
        # Emacs puts a # in front, and vim a dot in front of a name that has none.
        first += name.startswith("#", first)
        newest = last + name.startswith("#", last)
        last = newest + (".sw" in ending)
        if (
            name.endswith(_ENDS, first, end)
            or any(name.startswith(_STARTS, start, end) for start in (newest, last))
            or any(name.endswith(one, first, end) and end - len(one) <= last for one in _NAMES)
        ):
            return not name.endswith(_NOT_SECRET_ENDS, first, end)
    return False


def in_credential_folder(path: str) -> bool:
    path = f"/{path}"
    return "/." in path and _FOLDERS.search(path) is not None and not path.endswith(".pub")


def is_template(name: str) -> bool:
    """A key for example.com is no template, so the word counts only in a file of variables."""
    name = name.lower()
    if name.startswith(".env") or name.endswith(".env"):
        return _TEMPLATE.search(name) is not None and ".example.com" not in name
    return _TEMPLATE.fullmatch(name.rpartition(".")[2]) is not None and "." in name


def is_public(name: str, data: bytes) -> bool:
    """Whether this is a file of certificates or public keys, and nothing else."""
    labels = _PEM_LABELS.findall(data) if name.lower().endswith((".pem", ".key")) else []
    return bool(labels) and all(label.endswith(_PUBLIC_LABELS) for label in labels)


def looks_secret(name: str) -> bool:
    """For an entry beside a toolchain."""
    suspect = has_secret_name(name) or _NEAR_TOOLS.fullmatch(name.lower()) is not None
    return suspect and name not in ("cacert.pem", "cert.pem")
