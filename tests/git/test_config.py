"""Realm's reading of git's config, checked against git's own."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from realm.git import config as git_config
from realm.git import keys as git_keys
from realm.policy.rules import Rules

PIECES = [
    "[a]",
    '[a "B"]',
    "[a.B]",
    "k",
    "=",
    " ",
    "\t",
    "\n",
    "\r\n",
    '"',
    "\\",
    "n",
    "#",
    ";",
    "é",
]


def by_git(data):
    argv = ["git", "config", "--file", "-", "--list", "-z"]
    done = subprocess.run(argv, input=data, capture_output=True, env={"PATH": "/usr/bin:/bin"})
    values = {}
    for entry in done.stdout.decode().split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        # Older versions turn a tab within a value into a space.
        values.setdefault(key, []).append(value.replace("\t", " ") if has_value else "true")
    return None if done.returncode else values


def by_realm(data):
    values = git_config.parse(data)
    return values and {
        git_config.dotted(key): [value.replace("\t", " ") for value in given]
        for key, given in values.items()
    }


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_it_is_read_as_git_reads_it(pieces):
    data = ("[s]\nk=" + "".join(pieces) + "\n").encode()
    assert by_realm(data) == by_git(data)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_value_can_break_out_of_its_line(value):
    data = git_config.edit(b"\xef\xbb\xbf[s] k = 1 # note", {("a", 'x"]', "k"): [value]})
    assert by_git(data) == {"s.k": ["1"], 'a.x"].k': [value.replace("\t", " ")]}


@pytest.mark.parametrize(
    ("url", "ordinary"),
    [
        ("https://example.com/a/b.git", True),
        ("git@example.com:a/b.git", True),
        ("ssh://git@example.com:22/a", True),
        ("../other", True),
        ("ext::sh -c x", False),
        ("ssh://-oProxyCommand=x/a", False),
        ("-u:x", False),
        ("helper://x", False),
        ("/state/workspaces/x/home/r", False),
        ("file:///%73tate/x", False),
        ("/proc/1/root/tmp/r", False),
    ],
)
def test_only_ordinary_remotes_are_carried_back(url, ordinary):
    rules = Rules("/w", state="/state")
    assert git_keys.may_carry_back(("remote", "o", "url"), [url], "/w", rules) == ordinary
