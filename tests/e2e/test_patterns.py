"""Patterns in the settings mean what they do in .gitignore."""

import re

import pytest
from scaffolding import put
from user import refused

from realm import RealmError


def readable(user, *paths):
    """Those of these files that a command can read, which hold their own names."""
    for path in paths:
        if not (user.project / path).exists():
            put(user.project / path, f"{path}\n")
    done = user.sh(f"cat {' '.join(paths)} && echo ran")
    *shown, marker = done.stdout.decode().split()
    assert marker == "ran"
    return shown, done.stderr.decode()


def test_two_stars_match_no_folder_too(user):
    user.configure('[files]\nhide = ["config/**/prod.yml"]')
    paths = "config/prod.yml", "config/a/b/prod.yml", "prod.yml"
    assert readable(user, *paths)[0] == ["prod.yml"]


def test_a_star_exposes_nothing_in_a_deeper_folder(user):
    user.configure('[files]\nexpose = ["fixtures/*.key"]')
    assert readable(user, "fixtures/a.key", "fixtures/real/prod.key")[0] == ["fixtures/a.key"]


def test_an_exclamation_mark_takes_back_only_what_its_own_list_matched(user):
    user.configure(
        '[files]\nhide = ["*.sql", "!schema.sql", "!.env"]\nexpose = ["*.key", "!b.key"]'
    )
    paths = "dump.sql", "schema.sql", ".env", "a.key", "b.key"
    assert readable(user, *paths)[0] == ["schema.sql", "a.key"]


def test_allow_file_wins_over_an_earlier_exclamation_mark(user):
    user.configure('[files]\nexpose = ["*.key", "!b.key"]')
    assert readable(user, "b.key")[0] == []
    user.realm("allow", "--file", "b.key")
    assert readable(user, "b.key")[0] == ["b.key"]


@pytest.mark.own_daemon
def test_what_the_released_realm_hid_stays_hidden_and_is_named_once(user, before_the_upgrade):
    user.configure(
        '[files]\nhide = ["config/*.yml", "*.sql", "!schema.sql"]\nexpose = ["keys/**/a.key"]'
    )
    paths = "config/eu/prod.yml", "keys/a.key", "schema.sql"
    with before_the_upgrade:
        assert readable(user, *paths)[0] == []
    shown, said = readable(user, *paths)
    assert (shown, f"no longer name {', '.join(paths)}" in said) == ([], True)
    user.outside(f"echo {paths[0]} >new; mv new {paths[0]}")
    user.realm("down")
    shown, later = readable(user, *paths, "config/us/prod.yml")
    assert (shown, "no longer name" in later) == (["config/us/prod.yml"], False)
    lines, file = re.search(r"add (.*) under \[files\] in (.*)", said).groups()
    put(user.project / file, "[files]\n" + lines.replace(" and ", "\n"))
    assert readable(user, "config/us/prod.yml")[0] == []
    user.realm("allow", "--file", "schema.sql")
    assert readable(user, "schema.sql")[0] == ["schema.sql"]


def test_read_only_takes_patterns_beside_paths(user, box):
    paths = "a.lock", "x/b.lock", "x/free.lock", "gen1/a", "app/[id]/a", "docs/a", "x/docs/a"
    for path in paths:
        put(user.project / path)
    user.realm("up")
    user.configure('[files]\nread_only = ["*.lock", "!free.lock", "gen*/", "app/[id]", "docs"]')
    put(user.project / "later/c.lock")
    user.out("set -f; for f in later/c.lock " + " ".join(paths) + "; do echo x >$f; done; true")
    written = [path for path in (*paths, "later/c.lock") if (user.project / path).read_text()]
    assert written == ["x/free.lock", "x/docs/a"]
    with pytest.raises(RealmError, match="POLICY_DENIED"):
        box.write("new.lock", "x")


def test_a_read_only_pattern_that_is_not_relative_is_refused(user):
    user.configure('[files]\nread_only = ["~/code/project/*.lock"]')
    assert "must be relative" in refused(user.sh("true"), "SCHEMA_INVALID")


def test_history_leaves_out_what_git_would_ignore(user):
    user.configure('[history]\nexclude = ["out/*.log", "!out/keep.log"]')
    paths = "out/a.log", "out/keep.log", "out/deep/a.log"
    for path in paths:
        put(user.project / path, "before")
    user.out(f"rm {' '.join(paths)}")
    user.realm("undo", "--yes")
    assert [path for path in paths if (user.project / path).exists()] == list(paths[1:])
