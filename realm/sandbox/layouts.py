"""Which parts of each kind of installation its programs need."""

import glob
import os

COMMON = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")

# An entry that marks a kind of installation, and that kind's parts beside the common ones.
_KINDS = {
    "pyvenv.cfg": ("pyvenv.cfg",),
    "conda-meta": (
        *("condabin", "ssl", "compiler_compat", "*-conda*-linux-*", "man"),
        *("conda-meta/history", "etc/profile.d", "etc/fonts"),
    ),
    # pyenv, rbenv and their kin; asdf and mise.
    "shims": ("shims", "version", "plugins", "*env.d"),
    "pkg/tool": ("pkg", "src", "api", "VERSION", "go.env"),
    "jmods": ("jmods", "conf", "release"),
    "Cellar": ("Cellar", "opt", "Homebrew"),
    "host/fxr": ("host", "sdk", "shared", "packs", "templates"),
    "pnpm": ("global", "nodejs"),
    "lib/py*/os.py": (),
    "lib/node_modules": (),
    "lib/ruby": (),
    "lib/rustlib": (),
    "lib/std/std.zig": (),
}
# Where a version manager keeps whole installations.
VERSIONS = ("versions/*", "installs/*/*")
# rustup stops if it can neither find nor make the last three.
RUSTUP = ("toolchains", "settings.toml", "update-hashes", "downloads", "tmp")


def find(prefix: str, *patterns: str) -> list[str]:
    found = (name for pattern in patterns for name in glob.glob(pattern, root_dir=prefix))
    return [os.path.join(prefix, name) for name in found]


def kinds(prefix: str) -> list[str]:
    return [kind for kind in _KINDS if find(prefix, kind)]


def parts(prefix: str, of_kinds: list[str]) -> list[str]:
    return find(prefix, *COMMON, *(part for kind in of_kinds for part in _KINDS[kind]))
