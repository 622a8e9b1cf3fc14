"""Realm: a sandbox for coding agents. `realm.connect(path)` is the SDK's way in."""

__version__ = "0.1.0"
__all__ = [
    "AsyncBox",
    "Box",
    "Contents",
    "Output",
    "RealmError",
    "Result",
    "connect",
    "connect_async",
]

# Every `realm run` and every guest imports this file, so the SDK loads on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from realm.client.async_box import AsyncBox, connect_async
    from realm.client.box import Box, connect
    from realm.client.results import Contents, Output, Result
    from realm.kernel.errors import RealmError
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'realm' has no attribute {name!r}")
        if "async" in name.lower():
            from realm.client import async_box as module
        else:
            from realm.client import box as module
        return getattr(module, name)
