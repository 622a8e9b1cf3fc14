"""`realm mcp`, through the official client."""

from contextlib import asynccontextmanager

import pytest
import trio
from mcp import Client, MCPError, StdioServerParameters
from scaffolding import eventually, put
from user import PROGRAM, Nap


@asynccontextmanager
async def connected(user, **options):
    server = StdioServerParameters(command=PROGRAM, args=["mcp"], env=user.env, cwd=user.project)
    async with Client(server, **options) as client:

        async def call(name, **arguments):
            result = await client.call_tool(name, arguments)
            assert result.is_error == ("error" in result.structured_content)
            return result.structured_content

        client.call = call
        yield client


async def until(condition):
    await trio.to_thread.run_sync(eventually, condition)


@pytest.mark.own_daemon
async def test_the_handshake_starts_nothing_and_no_tool_widens_the_policy(user):
    async with connected(user, mode="legacy") as client:
        tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        for name in ("allow", "trust", "expose", "forward", "restore"):
            with pytest.raises(MCPError) as refusal:
                await client.call(name)
            assert refusal.value.code == -32602
    assert user.json("status")["daemon_pid"] is None
    assert [name for name in tools if tools[name].read_only_hint] == [
        "job_output", "read", "list", "status", "log", "diff"
    ]  # fmt: skip
    assert (len(tools), tools["exec"].destructive_hint) == (13, True)


async def test_an_agent_works_and_undoes(user):
    async with connected(user) as client:
        await client.call("write", path="a.py", content="print('é')\n")
        seen = await client.call("read", path="a.py")
        await client.call("edit", path="a.py", old="é", new="b", expect=seen["hash"])
        assert await client.call("exec", argv=["python3", "a.py"]) == {
            "exit_code": 0, "stdout": "b\n", "stderr": ""
        }  # fmt: skip
        assert (await client.call("diff"))["paths"][0]["patch"].endswith("+print('b')")
        await client.call("exec", command="rm a.py; touch $'\\xff'")
        assert [one["name"] for one in (await client.call("list"))["entries"]] == ["?"]
        assert len((await client.call("log"))["checkpoints"]) == 4
        await client.call("undo")
        assert (await client.call("checkpoint", label="good"))["label"] == "good"
    assert (user.project / "a.py").read_text() == "print('b')\n"
    assert user.json("status")["state"] == "active"


async def test_long_output_keeps_both_ends_and_a_long_file_comes_in_parts(user):
    put(user.project / "long", "aé" * 20_000)
    async with connected(user) as client:
        done = await client.call("exec", command="seq 100000")
        first = await client.call("read", path="long", length=30_002)
        rest = await client.call("read", path="long", offset=first["next_offset"])
    assert done["stdout"].startswith("1\n2\n") and done["stdout"].endswith("\n100000\n")
    assert ("bytes left out" in done["stdout"], done["truncated"]) == (True, True)
    assert first["text"] + rest["text"] == "aé" * 20_000


async def test_refusals_carry_a_code_and_a_fix(user):
    put(user.project / ".env", "A=secret")
    async with connected(user) as client:
        error = (await client.call("read", path=".env"))["error"]
        assert (error["code"], error["retryable"]) == ("CREDENTIAL_PATH_DENIED", False)
        assert "realm allow --file .env" in error["fix"]
        blocked = await client.call("exec", command=": </dev/tcp/a.test/443")
        assert "realm allow a.test" in blocked["notices"][0]
        assert (await client.call("exec", command="sleep 9", timeout=0.1))["timed_out"]
        for bad in ({}, {"argv": []}, {"command": "x", "argv": ["x"]}, {"command": "x", "typo": 1}):
            assert (await client.call("exec", **bad))["error"]["code"] == "SCHEMA_INVALID"


async def test_undo_refuses_a_mixed_step_and_a_protected_file(user, repo):
    async with connected(user) as client:
        await client.call("exec", command="git remote add origin https://example.com/r")
        assert ".git/config" in (await client.call("undo"))["error"]["reason"]
        other = user.start("run", "--", "sh", "-c", "echo began; sleep 60")
        assert other.stdout.readline() == b"began\n"
        await client.call("exec", command="touch a")
        assert (await client.call("undo"))["error"]["code"] == "POLICY_DENIED"
    assert (repo / "a").exists()


async def test_jobs_and_cancelling(user):
    nap = Nap()
    async with connected(user) as client:
        job = (await client.call("exec", command="echo up; sleep 60", background=True))["job"]
        while not (part := await client.call("job_output", job=job))["output"]:
            await trio.sleep(0.05)
        assert (part["output"], part["state"]) == ("up\n", "running")
        async with trio.open_nursery() as tasks:
            tasks.start_soon(lambda: client.call("exec", command=str(nap)))
            await until(lambda: nap.pids)
            tasks.cancel_scope.cancel()
        await until(lambda: not nap.pids)
        assert (await client.call("job_kill", job=job))["state"] == "killed"


async def test_read_counts_lines_and_a_long_call_reports_progress(user):
    put(user.project / "a", "".join(f"line {number}\n" for number in range(1, 5001)) + "end")
    heard = []

    async def hear(progress, total, message):
        heard.append(message)

    async with connected(user) as client:
        part = await client.call("read", path="a", line=10, lines=2)
        assert (part["text"], part["next_line"]) == ("line 10\nline 11\n", 12)
        first = await client.call("read", path="a")
        rest = await client.call("read", path="a", line=first["next_line"])
        assert first["text"] + rest["text"] == (user.project / "a").read_text()
        assert (first["text"][-1], "next_line" in rest) == ("\n", False)
        assert (await client.call("read", path="a", line=9999))["text"] == ""
        await client.call_tool("exec", {"command": "sleep 2.3"}, progress_callback=hear)
    assert heard[0] == "running for 2 s"
