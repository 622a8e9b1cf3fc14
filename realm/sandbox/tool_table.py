"""What each common tool needs, to work in a sandbox as it does outside. It is only data.

A key or a variable is listed only if it is not meant to hold a credential.
"""

from typing import Literal

from realm.ports import Tool, ToolCache, ToolFolder, ToolSettings


def _words(text: str) -> list[str]:
    return text.split()


_NPM_KEYS = _words(
    """
    registry @*:registry cafile strict-ssl save-exact save-prefix legacy-peer-deps engine-strict
    ignore-scripts audit fund package-lock min-release-age before node-linker shamefully-hoist
    omit include install-strategy lockfile-version offline prefer-offline tag
    auto-install-peers strict-peer-dependencies minimum-release-age init-* update-notifier
    """
)
_PIP_KEYS = _words(
    """
    index-url extra-index-url trusted-host find-links no-index cert timeout retries only-binary
    no-binary prefer-binary require-virtualenv disable-pip-version-check
    """
)
_GO_KEYS = _words("GOPROXY GOPRIVATE GONOSUMDB GOSUMDB GOFLAGS GOTOOLCHAIN GOOS GOARCH")
_GO_KEYS += _words("GONOPROXY GOINSECURE GOEXPERIMENT CGO_ENABLED CGO_CFLAGS CGO_LDFLAGS")
_UV_KEYS = _words(
    """
    index index-url extra-index-url index-strategy find-links no-index offline exclude-newer
    native-tls resolution prerelease no-build python-preference python-downloads
    """
)
_MAVEN_KEYS = _words("mirrors offline activeProfiles") + [
    f"profiles.profile.{key}" for key in _words("id activation repositories pluginRepositories")
]
_PNPM_FILES: list[tuple[str, Literal["lines", "yaml"], list[str]]] = [
    ("rc", "lines", _NPM_KEYS),
    ("config.yaml", "yaml", [*_NPM_KEYS, "registries"]),
    ("auth.ini", "lines", ["registry", "@*:registry"]),
]
_MISE_KEYS = ["tools.*", "settings.idiomatic_version_file_enable_tools"]


def _as_variables(prefix: str, keys: list[str]) -> list[str]:
    return [prefix + key.replace("-", "_") for key in keys if key not in ("cafile", "cert")]


TOOLS = {
    "certificates": Tool(
        certificates=_words("SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO")
    ),
    "compilers": Tool(
        variables=_words(
            """
            CC CXX AR CFLAGS CXXFLAGS CPPFLAGS LDFLAGS MAKEFLAGS
            CMAKE_GENERATOR CMAKE_BUILD_TYPE SOURCE_DATE_EPOCH
            """
        ),
        search_paths=_words(
            """
            CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH
            CMAKE_PREFIX_PATH
            """
        ),
    ),
    # Node
    "node": Tool(variables=["NODE_ENV", "NODE_OPTIONS"], certificates=["NODE_EXTRA_CA_CERTS"]),
    "npm": Tool(
        family="npm",
        variables=[
            cased
            for name in _as_variables("npm_config_", _NPM_KEYS)
            for cased in (name, name.upper())
        ],
        certificates=_words("cafile npm_config_cafile NPM_CONFIG_CAFILE"),
        settings=[
            ToolSettings(
                ".npmrc",
                "lines",
                _NPM_KEYS,
                _words("/etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc ~/.npmrc")
                + _words("$NPM_CONFIG_USERCONFIG $npm_config_userconfig"),
            )
        ],
        caches=[
            ToolCache(
                _words("$npm_config_cache/_cacache $NPM_CONFIG_CACHE/_cacache ~/.npm/_cacache"),
                ".npm/_cacache",
                # It lists URLs with their tokens. A lock file finds a package without it.
                without=["index-v*"],
            )
        ],
    ),
    # It records its store's path in node_modules, and stops if that differs.
    "pnpm": Tool(
        family="npm",
        programs=["pnpm"],
        settings=[
            ToolSettings(f".config/pnpm/{name}", form, keys, [f"$XDG_CONFIG_HOME/pnpm/{name}"])
            for name, form, keys in _PNPM_FILES
        ],
        caches=[
            ToolCache(
                ["$PNPM_HOME/store", "$XDG_DATA_HOME/pnpm/store"],
                without=["v*/http*"],
                listings=["v*/index.db*"],
                named_in={
                    ".config/pnpm/rc": "store-dir={}\n",
                    ".config/pnpm/config.yaml": "storeDir: {}\n",
                },
            ),
            ToolCache(["$XDG_CACHE_HOME/pnpm"], ".cache/pnpm"),
        ],
    ),
    "yarn": Tool(
        family="npm",
        variables=["YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"],
        certificates=["httpscafilepath"],
        settings=[
            ToolSettings(".yarnrc", "words", ["registry", "@*:registry", "ignore-scripts"]),
            ToolSettings(
                ".yarnrc.yml",
                "yaml",
                _words("npmRegistryServer npmScopes.*.npmRegistryServer nodeLinker httpsCaFilePath")
                + _words("enableScripts npmMinimalAgeGate enableTelemetry"),
            ),
        ],
        caches=[
            ToolCache(["~/.yarn/berry/cache"], ".yarn/berry/cache"),
        ],
    ),
    "bun": Tool(
        family="npm",
        variables=["BUN_CONFIG_REGISTRY"],
        settings=[
            ToolSettings(
                ".bunfig.toml",
                "toml",
                _words("install.registry install.scopes install.exact install.linker"),
            )
        ],
        caches=[
            ToolCache(
                ["$BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache"],
                ".bun/install/cache",
                without=["*.git", "http*:"],
            )
        ],
    ),
    "corepack": Tool(
        variables=["COREPACK_NPM_REGISTRY"],
        caches=[
            ToolCache(["$COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack"], ".cache/node/corepack")
        ],
    ),
    # Python
    "python": Tool(variables=_words("PYTHONDONTWRITEBYTECODE PYTHONUNBUFFERED PYTHONHASHSEED")),
    "pip": Tool(
        family="pypi",
        variables=list(map(str.upper, _as_variables("pip_", _PIP_KEYS))),
        certificates=["cert", "PIP_CERT"],
        settings=[
            ToolSettings(
                ".config/pip/pip.conf",
                "ini",
                [f"*.{key}" for key in _PIP_KEYS],
                _words("/etc/xdg/pip/pip.conf /etc/pip.conf ~/.pip/pip.conf")
                + _words("$XDG_CONFIG_HOME/pip/pip.conf $PIP_CONFIG_FILE"),
            )
        ],
        caches=[
            ToolCache(["$PIP_CACHE_DIR", "$XDG_CACHE_HOME/pip"], ".cache/pip", without=["wheels"])
        ],
    ),
    "uv": Tool(
        family="pypi",
        programs=["uv"],
        variables=[
            *map(str.upper, _as_variables("uv_", _UV_KEYS)),
            "UV_DEFAULT_INDEX",
            "UV_PYTHON",
        ],
        # Its cache and the project lie on different mounts.
        sets={"UV_LINK_MODE": "copy"},
        settings=[
            ToolSettings(
                ".config/uv/uv.toml",
                "toml",
                [*_UV_KEYS, *(f"pip.{key}" for key in _UV_KEYS)],
                ["/etc/uv/uv.toml", "$XDG_CONFIG_HOME/uv/uv.toml"],
            )
        ],
        caches=[
            ToolCache(
                ["$UV_CACHE_DIR", "$XDG_CACHE_HOME/uv"],
                ".cache/uv",
                without=["git-v*", "environments-v*", "interpreter-v*", "*/url", "*/git"],
            )
        ],
    ),
    "poetry": Tool(
        family="pypi",
        programs=["poetry"],
        variables=["POETRY_VIRTUALENVS_IN_PROJECT", "POETRY_VIRTUALENVS_CREATE"],
        settings=[
            ToolSettings(
                ".config/pypoetry/config.toml",
                "toml",
                _words("virtualenvs.in-project virtualenvs.create installer repositories.*.url"),
                ["$XDG_CONFIG_HOME/pypoetry/config.toml"],
            )
        ],
        # The project's environment is in there, and records its own path.
        caches=[
            ToolCache(
                ["$POETRY_CACHE_DIR", "$XDG_CACHE_HOME/pypoetry"],
                listings=["virtualenvs/*/lib/*/site-packages/*.dist-info/direct_url.json"],
                variable="POETRY_CACHE_DIR",
            )
        ],
    ),
    "pdm": Tool(
        family="pypi",
        variables=["PDM_PYPI_URL"],
        settings=[
            ToolSettings(
                ".config/pdm/config.toml",
                "toml",
                _words("pypi.url pypi.*.url venv.in_project use_uv"),
                ["$XDG_CONFIG_HOME/pdm/config.toml"],
            )
        ],
    ),
    "conda": Tool(
        certificates=["ssl_verify"],
        settings=[
            ToolSettings(
                ".condarc",
                "yaml",
                _words("channels default_channels channel_alias channel_priority ssl_verify")
                + _words("custom_channels custom_multichannels"),
            )
        ],
    ),
    # Other languages
    "cargo": Tool(
        variables=_words("RUSTFLAGS RUST_BACKTRACE CARGO_NET_OFFLINE CARGO_REGISTRIES_*_INDEX"),
        certificates=["cainfo", "CARGO_HTTP_CAINFO"],
        settings=[
            ToolSettings(
                ".cargo/config.toml",
                "toml",
                _words("source registries.*.index registry.default http.cainfo net.offline alias")
                + _words("build.jobs build.rustflags target.*.linker target.*.rustflags"),
                [
                    f"{home}/config{end}"
                    for home in ("~/.cargo", "$CARGO_HOME")
                    for end in (".toml", "")
                ],
            )
        ],
        caches=[ToolCache(["$CARGO_HOME/registry", "~/.cargo/registry"], ".cargo/registry")],
    ),
    "go": Tool(
        variables=_GO_KEYS,
        settings=[ToolSettings(".config/go/env", "lines", _GO_KEYS, ["$XDG_CONFIG_HOME/go/env"])],
        caches=[
            ToolCache(
                ["$GOMODCACHE", "$GOPATH/pkg/mod", "~/go/pkg/mod"],
                "go/pkg/mod",
                without=["cache/vcs"],
            )
        ],
    ),
    "maven": Tool(
        variables=["MAVEN_OPTS"],
        settings=[
            ToolSettings(".m2/settings.xml", "xml", [f"settings.{key}" for key in _MAVEN_KEYS])
        ],
        caches=[ToolCache(["~/.m2/repository"], ".m2/repository")],
    ),
    "ruby": Tool(
        settings=[
            ToolSettings(".gemrc", "yaml", [":sources"]),
            ToolSettings(
                ".bundle/config",
                "yaml",
                _words("BUNDLE_MIRROR__ALL BUNDLE_MIRROR__HTTP* BUNDLE_JOBS"),
            ),
        ]
    ),
    # Version managers
    "mise": Tool(
        programs=["mise"],
        variables=["MISE_*_VERSION", "MISE_ENV"],
        above=[ToolSettings(name, "toml", _MISE_KEYS) for name in ("mise.toml", ".mise.toml")],
        sets={"MISE_TRUSTED_CONFIG_PATHS": "{workspace}"},
        settings=[
            ToolSettings(
                ".config/mise/config.toml",
                "toml",
                _MISE_KEYS,
                ["$XDG_CONFIG_HOME/mise/config.toml", "$MISE_GLOBAL_CONFIG_FILE"],
            )
        ],
        folders=[
            ToolFolder(
                ["$MISE_DATA_DIR", "$XDG_DATA_HOME/mise"],
                "MISE_DATA_DIR",
                ["installs", "plugins", "shims"],
            )
        ],
    ),
    "asdf": Tool(
        variables=["ASDF_*_VERSION"],
        settings=[ToolSettings(".tool-versions", "words", ["*"])],
        folders=[
            ToolFolder(
                ["$ASDF_DATA_DIR", "~/.asdf"], "ASDF_DATA_DIR", ["installs", "plugins", "shims"]
            )
        ],
    ),
    "pins": Tool(
        above=[
            ToolSettings(".tool-versions", "words", ["*"]),
            ToolSettings("rust-toolchain.toml", "toml", ["toolchain"]),
            *(
                ToolSettings(name, "versions", ["*"])
                for name in _words(".python-version .node-version .nvmrc .ruby-version")
            ),
        ]
    ),
    "volta": Tool(
        folders=[ToolFolder(["$VOLTA_HOME", "~/.volta"], "VOLTA_HOME", ["bin", "tools"])]
    ),
    # Browsers
    "chromium": Tool(folders=[ToolFolder(["/etc/chromium.d"])]),
    "playwright": Tool(
        caches=[
            ToolCache(
                ["$PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright"],
                ".cache/ms-playwright",
                # Profiles, with their cookies.
                without=["mcp-*", "daemon"],
            )
        ]
    ),
    "puppeteer": Tool(
        caches=[ToolCache(["$PUPPETEER_CACHE_DIR", "~/.cache/puppeteer"], ".cache/puppeteer")]
    ),
}
