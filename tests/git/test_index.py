import pytest
from history.project import Project

from realm.git import index as git_index

LINK = "git update-index --add --cacheinfo 160000,$(git hash-object a),"


@pytest.fixture(params=["sha1 2", "sha1 4", "sha256 2", "sha256 4"])
def index_after(request, tmp_path):
    """What real git's index holds after a script."""
    hashing, version = request.param.split()
    with Project(tmp_path) as project:

        def index_after(script):
            project.edit(script)
            return (project.root / ".git/index").read_bytes()

        project.edit(f"git init -q --object-format={hashing}; git config index.version {version}")
        project.edit("mkdir -p some/folder; echo 1 | tee a some/folder/b some/z; git add .")
        yield index_after


@pytest.mark.parametrize(
    ("script", "same"),
    [
        ("touch -d 2001-01-01 a some/z; git status", True),
        ("git commit -qm one", True),
        ("echo 2 >some/z; git add .", False),
        ("git update-index --chmod=+x some/z", False),
        ("git mv some/z some/y", False),
        ("git update-index --skip-worktree some/z", False),
        ("git rm -q --cached some/z", False),
    ],
)
def test_only_a_change_to_what_is_staged_counts(index_after, script, same):
    before, after = index_after("git update-index --skip-worktree a"), index_after(script)
    assert before != after
    assert git_index.same_staging(before, after) == same


def test_submodules_are_found_among_entries_with_extended_flags(index_after):
    index = index_after(f"touch new; git add -N new; {LINK}some/folder/sub; {LINK}z")
    assert git_index.submodules(index) == [b"some/folder/sub", b"z"]


def test_an_index_that_is_cut_short_anywhere_is_not_the_same_and_raises_nothing(index_after):
    index = index_after(f"{LINK}sub")
    for size in range(len(index)):
        assert not git_index.same_staging(index, index[:size])
        assert not git_index.same_staging(index[:size], index)
        assert b"sub" not in git_index.submodules([index[:size]])
