"""The agentos runtime on the real package, inside bubblewrap."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from live.copy_checks import CopyChecks
from live.earlier_driver import user_of_the_earlier_driver
from live.tools import PATH
from scaffolding import eventually, put, script
from user import processes, refused

import realm_agentos
from realm.testing.conformance import CommandConformance


@pytest.fixture
def settings(agentos_package):
    return f'runtime = "agentos"\n{agentos_package}'


class TestAgentOs(CommandConformance):
    pass


@pytest.fixture
def user(user, settings):
    user.configure(settings)
    return user


class TestTheCopy(CopyChecks):
    pass


def test_it_works_in_a_driver_that_knows_nothing_of_copies(tmp_path, agentos_package):
    with user_of_the_earlier_driver(tmp_path) as user:
        chosen = 'runtime = "agentos"\ndriver = "fresh"\n'
        user.configure(f"{chosen}{agentos_package}[drivers.fresh]\nallow_root = true")
        put(user.project / ".env", "KEY=canary\n")
        assert user.out("ls /opt; cat .env; echo >made").split() == ["agentos", "KEY="]
        assert (user.project / "made").exists()


def sidecars(user):
    """The sidecars beneath this user's runner."""
    runners = processes(f"runner/main.mjs\0/run/realm/home/.realm-agentos.sock\0{user.project}")
    files = (file for pid in runners for file in Path(f"/proc/{pid}/task").glob("*/children"))
    return [int(pid) for file in files for pid in file.read_text().split()]


def test_commands_run_in_the_machine_on_the_workspaces_files(user):
    script(user.project / "build", "echo built >out")
    assert user.out("ls /opt") == "agentos"
    assert user.realm("run", "--", "./build").returncode == 0
    code = "console.log(require('fs').readFileSync('out', 'utf8').trim()); process.exit(3)"
    done = user.realm("run", "--", "node", "-e", code)
    assert (done.returncode, done.stdout) == (3, b"built\n")
    assert user.realm("doctor").returncode == 0


def test_python_fails_and_does_not_pretend(user):
    assert user.sh("python3 test.py").returncode == 127
    assert user.realm("run", "--", "python3", "-V").returncode == 127


def test_large_input_arrives_whole_and_too_much_is_refused(user):
    assert user.realm("run", "--", "wc", "-c", input=bytes(8_000_000)).stdout == b"8000000\n"
    counting = user.start("run", "--", "wc", "-c", stdin=subprocess.PIPE)
    stdout, stderr = counting.communicate(bytes(40_000_000), timeout=60)
    assert (counting.returncode, stdout, b"(LIMIT_EXCEEDED)\n  fix: " in stderr) == (125, b"", True)


def holding(megabytes):
    return f"console.log(Array.from(Array({megabytes // 8}), () => Array(1 << 20).fill(.5)).length)"


def filling_tmp(megabytes):
    write = "require('fs').writeFileSync(`/tmp/f${i}`, Buffer.alloc(4 << 20))"
    return f"for (let i = 0; i < {megabytes // 4}; i++) {write}; console.log('written')"


def doubling(times):
    return f'BEGIN {{ s = "x"; for (i = 0; i < {times}; i++) s = s s; print length(s) }}'


def test_work_beyond_the_default_caps_of_agentos_runs(user, settings):
    user.configure(f"{settings}[limits]\nmemory_mb = 2048")
    for number in range(5000):
        (user.project / str(number)).touch()
    for argv, printed in [
        (["node", "-e", holding(320)], b"40\n"),
        (["node", "-e", "console.log(require('fs').readdirSync('.').length)"], b"5000\n"),
        (["node", "-e", filling_tmp(100)], b"written\n"),
        (["awk", doubling(26)], b"67108864\n"),
    ]:
        done = user.realm("run", "--", *argv)
        assert (done.stdout, done.stderr) == (printed, b"")


def in_the_runner(expression):
    """The value of some JavaScript that uses the runner's modules, with no machine."""
    folder = (Path(realm_agentos.__file__).parent / "runner").as_uri()
    code = f"""
        import {{ Breaches }} from "{folder}/breaches.mjs";
        import {{ caps, shares }} from "{folder}/caps.mjs";
        const allowed = shares({{ memory_mb: 1024, processes: 16 }});
        const breaches = new Breaches(null, allowed);
        console.log(JSON.stringify({expression}));
    """
    return json.loads(subprocess.check_output(["node", "-e", code], env={"PATH": PATH}))


def test_the_time_cap_that_cannot_be_raised_is_named_even_from_two_pieces():
    said = "Error: ERR_AGENTOS_BRIDGE_CALL_TIMEOUT: bridge call_id 2 exceeded its 31000 ms deadline"
    hear = f"breaches.hear({said[:20]!r}), breaches.hear({said[20:]!r})"
    ((reason, fix),) = in_the_runner(f"({hear}, await Array.fromAsync(breaches))")
    assert ("execSync" in reason, "spawn" in fix) == (True, True)


def test_the_other_time_caps_are_lifted():
    # Each would take 30 s to hit. A machine does not boot with a key that it does not know.
    caps = in_the_runner("caps(allowed)")
    assert (caps["jsRuntime"]["cpuTimeLimitMs"], caps["wasm"]["runnerCpuTimeLimitMs"]) == (0, 0)
    waits = caps["jsRuntime"]["syncRpcWaitTimeoutMs"], caps["resources"]["maxBlockingReadMs"]
    assert min(waits) > 7 * 24 * 3600 * 1000


@pytest.mark.parametrize(
    ("argv", "says"),
    [
        (["node", "-e", holding(400)], "288 MB heap"),
        (["awk", doubling(28)], "more than the 288 MB"),
        (["node", "-e", filling_tmp(200)], "128 MB of files"),
        (["node", "-e", "require('fs').writeFileSync('a', Buffer.alloc(20 << 20))"], "16777216,"),
    ],
    ids=["heap", "wasm", "files", "fixed"],
)
def test_a_cap_that_is_hit_is_named_and_the_machine_lives(user, settings, argv, says):
    user.configure(f"{settings}[limits]\nmemory_mb = 1024")
    user.realm("up")
    before = sidecars(user)
    message = refused(user.realm("run", "--", *argv), "LIMIT_EXCEEDED", status=1)
    assert says in message.rpartition("realm: ")[2]
    if "files" in says:
        # A WebAssembly program says only "Bad address".
        assert says in refused(user.sh("cat /tmp/f0 >/tmp/more"), "LIMIT_EXCEEDED", status=1)
    assert (user.out("echo fine"), sidecars(user)) == ("fine", before)


def test_the_same_words_without_a_cap_are_not_blamed_on_one(user):
    done = user.realm("run", "--", "node", "-e", "console.error('Bad address'); throw null")
    assert (done.returncode, done.stderr) == (1, b"Bad address\nError: null\n")


def test_input_that_stays_open_does_not_hold_a_command_and_is_streamed(user):
    reader = user.start("run", "--", "sh", "-c", "echo up; read x; echo $x", stdin=subprocess.PIPE)
    assert reader.stdout.readline() == b"up\n"
    reader.stdin.write(b"late\n")
    reader.stdin.flush()
    assert (reader.stdout.readline(), reader.wait()) == (b"late\n", 0)


def test_a_timeout_and_a_closed_pipe_end_the_command(user):
    assert user.realm("run", "--timeout", "1", "--", "sleep", "99").returncode == 124
    assert user.host('"$@" run -- yes | head -1; echo ${PIPESTATUS[0]}').stdout == "y\n141\n"
    assert user.out("echo fine") == "fine"


def test_a_killed_sidecar_is_reported_and_restarted(user):
    session = user.json("up")["session"]
    waiting = user.start("run", "--", "sh", "-c", "echo up; sleep 99")
    waiting.stdout.readline()
    (first,) = sidecars(user)
    os.kill(first, signal.SIGKILL)
    said = waiting.stderr.read()
    assert (waiting.wait(), b"COMMAND_LOST" in said, b"level=info" in said) == (125, True, False)
    eventually(lambda: set(sidecars(user)) - {first} and user.json("status")["state"] == "active")
    assert (user.out("echo fine"), user.json("status")["session"]) == ("fine", session)


def test_five_failures_are_a_crash_loop_until_retry(user):
    user.realm("up")
    killed = set()
    with user.connect() as box:
        while (status := box.status())["state"] != "error":
            for pid in set(sidecars(user)) - killed if status["state"] == "active" else ():
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
            time.sleep(0.1)
    assert (status["code"], len(killed)) == ("AGENTOS_CRASH_LOOP", 5)
    assert "realm retry" in refused(user.sh("true"), "REALM_NOT_ACTIVE")
    assert user.json("retry")["state"] == "active"


def test_without_the_package_the_error_names_the_command(user):
    user.configure('runtime = "agentos"')
    assert "realm agentos install" in refused(user.sh("true"), "AGENTOS_MISSING")
    assert user.realm("doctor").returncode == 1


def test_commands_that_start_at_once_each_run_once(user):
    user.realm("up")
    with user.connect() as box, ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: box.run(["tee", "-a", f"f{n}"], input=f"{n}"), range(8))
        assert [(one.exit_code, one.text, one.stderr) for one in results] == [
            (0, str(n), b"") for n in range(8)
        ]
    assert [(user.project / f"f{n}").read_text() for n in range(8)] == list("01234567")


@pytest.mark.parametrize("size", [300, 300_000])
def test_node_programs_and_scripts_read_their_input(user, size):
    code = "console.log(require('fs').readFileSync(0).length)"
    put(user.project / "count", f"#!/usr/bin/env node\n{code}\n", 0o755)
    for argv in (["node", "-e", code], ["./count"]):
        assert user.realm("run", "--", *argv, input=bytes(size)).stdout == b"%d\n" % size
