import os
import subprocess
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scaffolding import put

from realm.policy import patterns
from realm.policy.patterns import Patterns

# pytest drops the filter that the module sets.
pytestmark = pytest.mark.filterwarnings("ignore:Possible nested set")

FOLDERS = ["a", "b", "a/a", "a/b", "a/b/a", "b/a b", "[a]", "x\ny"]
FILES = [
    os.path.join(folder, name)
    for folder in ["", *FOLDERS]
    for name in ("ab", "a.key", ".b", "ab ", "!a", "#a", "a*", "a\nb")
]
PIECES = [
    *"ab/*?! ",
    "**",
    "/**/",
    "**/",
    "/**",
    ".key",
    "[ab]",
    "[!a]",
    r"\*",
    r"\!",
    r"\ ",
    "[[]",
]
LISTS = st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join), max_size=4)


@pytest.fixture(scope="module")
def ignored_by_git(tmp_path_factory):
    root = tmp_path_factory.mktemp("patterns")
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
    subprocess.run(["git", "init", "-q", root], env=env, check=True)
    for path in FILES:
        put(root / path)

    def ignored(listed):
        put(root / ".git/info/exclude", "".join(f"{one}\n" for one in listed))
        argv = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
        return set(subprocess.check_output(argv, cwd=root, env=env, text=True).split("\0")[:-1])

    return ignored


@settings(max_examples=300)
@given(LISTS)
@example(["a/**/ab"])
@example(["a/*.key"])
@example(["*.key", "!a/a.key"])
@example(["a", "!a/ab"])
@example(["a/*", "!a/b/"])
def test_a_list_matches_the_files_that_git_ignores(ignored_by_git, listed):
    # git takes the stars in `a**/b` for a `**`, against its own manual.
    listed = [one for one in patterns.valid(listed) if "**" not in stars_beside_text(one)]
    assert set(filter(Patterns(listed).match, FILES)) == ignored_by_git(listed)


def stars_beside_text(pattern):
    return "/".join(name for name in pattern.removeprefix("!").split("/") if name.strip("*"))


@pytest.mark.parametrize("path", [*FILES[-8:], "[a]/a?", "back\\slash", "odd\udcff"])
def test_the_pattern_for_a_file_matches_that_file_alone(path):
    assert set(filter(Patterns([patterns.for_file(path)]).match, [*FILES, path])) == {path}


@pytest.mark.parametrize(
    ("pattern", "fix"),
    [
        ("#a", "comment"),
        ("../a", "in the workspace"),
        ("", "matches nothing"),
        ("a[", "close each"),
        ("[[:digit:]]", r"\[0-9\]"),
        ("[z-a]", "low to high"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused_with_its_fix(pattern, fix):
    with pytest.raises(ValueError, match=fix):
        patterns.check(pattern)


def test_no_path_makes_a_match_slow():
    hard = Patterns(["*a" * 12 + "*b", "**/a/" * 12 + "b"])
    started = time.process_time()
    assert not hard.match("a" * 255)
    assert not hard.match("a/" * 120 + "c")
    assert time.process_time() - started < 0.5
