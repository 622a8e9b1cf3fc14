import os

import pytest
from scaffolding import put

from realm.kernel.errors import RealmError
from realm.settings import loading
from realm.settings.selection import select


def load(paths):
    return loading.load({path: loading.read(path) for path in paths})


def refusal(tmp_path, data):
    path = tmp_path / "config.toml"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    with pytest.raises(RealmError) as error:
        select(load([path]))
    return error.value


def test_a_later_file_wins_key_by_key_and_each_value_knows_its_file(tmp_path):
    user = put(tmp_path / "a.toml", 'mode = "advisory"\nstop_timeout = 3\ndrivers.x.a = 1')
    local = put(tmp_path / "b.toml", "stop_timeout = 4\ndrivers.x.b = 2")
    loaded = load([user, local, tmp_path / "absent.toml"])
    assert (loaded.settings.mode, loaded.settings.stop_timeout) == ("advisory", 4)
    assert loaded.settings.drivers == {"x": {"a": 1, "b": 2}}
    assert [loaded.origin(key) for key in ("mode", "stop_timeout", "driver")] == [user, local, None]


@pytest.mark.parametrize("data", [b'\xef\xbb\xbfmode = "advisory"', b'# x\r\nmode="advisory"\r\n'])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, data):
    (tmp_path / "c.toml").write_bytes(data)
    assert load([tmp_path / "c.toml"]).settings.mode == "advisory"


@pytest.mark.parametrize(
    ("data", "reason", "fix"),
    [
        ('drvier = "bwrap"', "unknown key drvier", "did you mean driver?"),
        ("[drivers.bwarp]", "unknown key drivers.bwarp", "did you mean bwrap?"),
        ("[drivers.bwrap]\nprogramm = 1", "drivers.bwrap.programm", "did you mean program?"),
        ('[drivers.bwrap]\nprogram = "bin/bwrap"', "drivers.bwrap.program", "absolute path"),
        ('mode = "hunter2"', "bad value for mode", "'fail-closed' or 'advisory'"),
        ("stop_timeout = 0", "bad value for stop_timeout", "greater than 0"),
        ("stop_timeout = true", "bad value for stop_timeout", "number"),
        ("stop_timeout = nan", "bad value for stop_timeout", "finite"),
        ("drivers = 3", "bad value for drivers", "dictionary"),
        ("\nmode = hunter2", "line 2", "correct"),
        ('# a\rmode = "hunter2"\r', "line 1 ends with a carriage return", "LF or CRLF"),
        ('```toml\nmode = "hunter2"\n```', "line 1 is a Markdown code fence", "remove it"),
        ('\r\nmode\u00a0= "hunter2"\r\n', "line 2 has a no-break", "plain spaces"),
        ("mode = \u201chunter2\u201d", "line 1 has curly quotes", "straight"),
        ("shell = true\n<<<<<<< HEAD\n", "line 2 marks a merge conflict", "resolve"),
        ('mode = "advisory"'.encode("utf-16-le"), "NUL bytes", "UTF-8"),
        ('limits.memory_mb = "4096"', "limits.memory_mb", "a whole number, with no quotes"),
        ('shell = ""', "bad value for shell", "true or false, with no quotes"),
        ('mode = "advisory"'.encode("utf-16"), "not UTF-8", "save it as UTF-8"),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_fix_but_no_value(tmp_path, data, reason, fix):
    error = refusal(tmp_path, data)
    assert error.code == "SCHEMA_INVALID"
    assert reason in error.reason
    assert "config.toml" in error.reason
    assert fix in error.fix
    assert "hunter2" not in error.reason + error.fix


def test_an_unknown_driver_is_refused_with_the_near_one(tmp_path):
    error = refusal(tmp_path, 'driver = "bwarp"')
    assert (error.code, error.fix) == ("PLUGIN_NOT_FOUND", "did you mean 'bwrap'?")


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("gone", path)])
def test_settings_that_are_not_a_file_are_refused_not_skipped(tmp_path, make):
    make(tmp_path / "c.toml")
    with pytest.raises(RealmError, match="not a regular file"):
        load([tmp_path / "c.toml"])
