"""The doctor check of the `anda` bridge."""

from realm.ports import Examination, Finding
from realm_anda.bridge import AndaBridge


async def anda_bridge(examination: Examination) -> Finding:
    bridge = examination.selected("anda")
    if not isinstance(bridge, AndaBridge):
        return Finding("skip", "the anda bridge is not in use")
    engines = len((await bridge.server.information()).engines)
    return Finding("pass", f"{bridge.settings.url} answers; engines: {engines}")
