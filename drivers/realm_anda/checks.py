"""The doctor check of the `anda` bridge."""

from realm.ports import Examination, Finding
from realm_anda import credentials, refusals
from realm_anda.bridge import AndaBridge

_ANONYMOUS = "2vxsx-fae"


async def anda_bridge(examination: Examination) -> Finding:
    bridge = examination.selected("anda")
    if not isinstance(bridge, AndaBridge):
        return Finding("skip", "the anda bridge is not in use")
    server, url = bridge.server, bridge.settings.url
    engines = len((await server.information()).engines)
    await server.card()
    # The one call that runs nothing. It passes the same checks of the key and token as any other.
    await server.call("information", None, sent := credentials.read(bridge.settings))
    if sent.token and await server.caller(sent) == _ANONYMOUS:
        detail = f"{url} ignores the token, so only a public engine can be called"
        return Finding("warn", detail, refusals.TOKEN_NEEDS)
    return Finding("pass", f"{url} answers and takes calls; engines: {engines}")
