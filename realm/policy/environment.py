"""Which of the caller's variables reach a command. Any other stays on the host."""

from collections.abc import Mapping

from realm.policy import inside

_ALWAYS = frozenset(
    """
    TERM COLORTERM NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE TZ CI LANG LANGUAGE
    LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME
    GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL
    """.split()
)
# These name the host's programs, so they mean something only where those are shown.
_WITH_HOST_TOOLS = frozenset(
    """
    PATH SHELL EDITOR VISUAL PAGER VIRTUAL_ENV CONDA_PREFIX CONDA_DEFAULT_ENV PYENV_ROOT
    PYENV_VERSION RBENV_VERSION RUSTUP_TOOLCHAIN JAVA_HOME GOROOT
    """.split()
)
# These say where things are on the host. Realm reads them, and no command gets them.
LOCATIONS = frozenset(
    """
    HOME REALM_HOME XDG_CONFIG_HOME XDG_STATE_HOME XDG_DATA_HOME XDG_RUNTIME_DIR
    RUSTUP_HOME UV_PYTHON_INSTALL_DIR GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM
    """.split()
)
_RELEVANT = _ALWAYS | _WITH_HOST_TOOLS | LOCATIONS
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


def relevant(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that policy depends on."""
    return {"PATH": DEFAULT_PATH} | {name: env[name] for name in sorted(_RELEVANT & env.keys())}


def for_commands(env: Mapping[str, str], tools: Mapping[str, str] | None) -> dict[str, str]:
    """A command's variables. `tools` is None if the sandbox does not show the host's tools."""
    passed = {name: env[name] for name in _ALWAYS if name in env} | {
        "REALM_SANDBOX": "1",
        "HOME": inside.HOME,
        "GIT_CONFIG_SYSTEM": f"{inside.ETC}/gitconfig",
    }
    if tools is None:
        return passed
    user = inside.account().name
    return {
        **passed,
        **{name: env[name] for name in _WITH_HOST_TOOLS if name in env},
        **tools,
        "USER": user,
        "LOGNAME": user,
    }
