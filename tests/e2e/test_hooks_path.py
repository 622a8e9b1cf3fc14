"""A hooks folder is protected however git's settings lead to it."""

import os
import pwd

import pytest

HOOKS = "git config -f {} core.hooksPath h"
SET_UPS = {
    "the user's, on a branch": "git config --global includeIf.onbranch:release.path ~/more; "
    + HOOKS.format("~/more"),
    "the user's, for a remote": "git remote add origin /none; "
    "git config --global 'includeIf.hasconfig:remote.*.url:/none.path' more; "
    + HOOKS.format("~/more"),
    "the repository's, leading out": "git config includeIf.onbranch:release.path ~/more; "
    + HOOKS.format("~/more"),
    "through two includes": "git config includeIf.onbranch:release.path ~/one; "
    "git config -f ~/one include.path two; " + HOOKS.format("~/two"),
    "overridden on this branch only": "git config --global core.hooksPath h; "
    "git config --global includeIf.onbranch:main.path ~/more; "
    "git config -f ~/more core.hooksPath other",
    "from a user's name": 'git config core.hooksPath "$NAMED$PWD/h"',
    "the user's, from a user's name": 'git config --global core.hooksPath "$NAMED$PWD/h"',
    "included from a user's name": 'git config include.path "$NAMED$HOME/more"; '
    + HOOKS.format("~/more"),
}


def root_from_a_users_name():
    """`~name/../..`, which is `/`. The tests write nothing in that user's real home."""
    entry = next(one for one in pwd.getpwall() if os.access(one.pw_dir, os.X_OK))
    return f"~{entry.pw_name}" + "/.." * os.path.realpath(entry.pw_dir).count("/")


@pytest.mark.parametrize("while_up", [False, True])
@pytest.mark.parametrize("name", SET_UPS)
def test_no_hook_reaches_the_folder(user, repo, name, while_up):
    (repo / "h").mkdir()
    if while_up:
        user.out("touch h/before")
    user.outside(SET_UPS[name], env={"NAMED": root_from_a_users_name()})
    user.out("touch h/pre-commit")
    assert not (repo / "h/pre-commit").exists()
    used = user.outside("git checkout -qb release; realpath $(git rev-parse --git-path hooks)")
    assert used == str(repo / "h")


def test_a_change_to_an_included_file_outside_counts_from_the_next_command(user, repo):
    user.outside("mkdir h; touch ~/more; git config includeIf.onbranch:release.path ~/more")
    user.out("touch h/before")
    user.outside(HOOKS.format("~/more"))
    user.out("touch h/pre-commit")
    assert not (repo / "h/pre-commit").exists()


def test_a_script_that_a_hook_in_the_config_runs_is_protected(user, repo):
    user.outside("git config hook.lint.command 'sh tools/lint --all'; mkdir tools")
    user.out("touch tools/lint tools/other")
    assert os.listdir(repo / "tools") == ["other"]
