"""The doctor check of the `agentos` runtime."""

import shutil

from realm.ports import Examination, Finding
from realm_agentos.runtime import AgentOsRuntime


async def agentos(examination: Examination) -> Finding:
    runtime = examination.selected("agentos")
    if not isinstance(runtime, AgentOsRuntime):
        return Finding("skip", "the agentos runtime is not in use")
    folder = runtime.installed()
    if not shutil.which("node", path=runtime.context.env["PATH"]):
        fix = "install Node 26 or later, unless the sandbox's image has it"
        return Finding("warn", "node is not on PATH", fix)
    return Finding("pass", f"the package is in {folder}")
