"""The host's system folders that a sandbox sees, all read-only."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from realm.ports import Mount

FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")

# Chosen parts only: the rest of /etc holds credentials, and root can read them all.
_PARTS = """
    /etc/alternatives /etc/bash.bashrc /etc/bashrc /etc/ca-certificates /etc/crypto-policies
    /etc/debian_version /etc/fonts /etc/groff /etc/inputrc /etc/java /etc/java-* /etc/ld.so.cache
    /etc/ld-musl-* /etc/locale.alias /etc/localtime /etc/manpath.config /etc/maven/m2.conf
    /etc/maven/logging /etc/mime.types /etc/os-release /etc/perl /etc/php /etc/pki/ca-trust
    /etc/pki/tls/cert.pem /etc/pki/tls/certs /etc/pki/tls/openssl.cnf /etc/protocols /etc/python3*
    /etc/R /etc/services /etc/ssl/cert.pem /etc/ssl/certs /etc/ssl/openssl.cnf /etc/terminfo
    /etc/texmf /etc/timezone /etc/vim /sys/devices/system/cpu
""".split()
# Under /usr, but these hold other projects and local configuration.
_HIDDEN = ("/usr/src", "/usr/local/src", "/usr/etc", "/usr/local/etc")
# Of two mounts at one path, the first of these kinds counts.
_RANK = ("write", "read", "link", "hide")
_SHOWN_PREFIXES = tuple(f"{folder}/" for folder in FOLDERS)
_HIDDEN_PREFIXES = tuple(f"{folder}/" for folder in _HIDDEN)


def is_system(path: str) -> bool:
    """Whether every sandbox sees `path` as it is."""
    return f"{path}/".startswith(_SHOWN_PREFIXES) and not f"{path}/".startswith(_HIDDEN_PREFIXES)


def mounts(private: Iterable[str]) -> Iterator[Mount]:
    """The system folders, with the `private` folders that lie among them covered."""
    for path in [*FOLDERS, *(found for part in _PARTS for found in glob.glob(part))]:
        if os.path.islink(path) and is_system(real := os.path.realpath(path)):
            yield Mount("link", path, real)
        elif os.path.exists(path):
            yield Mount("read", path, os.path.realpath(path))
    for path in (*_HIDDEN, *private):
        # System accounts have homes such as /usr/sbin.
        if not path.endswith("bin") and os.path.isdir(path) and not os.path.islink(path):
            yield Mount("hide", path)


def arrange(wanted: Iterable[Mount]) -> tuple[Mount, ...]:
    """Parents first, without the mounts that would change nothing."""
    kept: dict[PurePath, Mount] = {}
    for mount in sorted(set(wanted), key=lambda m: (PurePath(m.target).parts, _RANK.index(m.kind))):
        path = PurePath(mount.target)
        above = next((kept[place] for place in (path, *path.parents) if place in kept), None)
        shown = above is not None and above.kind != "hide"
        differs = mount.kind == "write" or (above and (above.kind, mount.kind) == ("write", "read"))
        if path not in kept and (differs or shown == (mount.kind == "hide")):
            kept[path] = mount
    return tuple(kept.values())
