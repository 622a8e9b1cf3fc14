"""Realm: a sandbox for coding agents. `realm.connect(path)` is the SDK's way in."""

__version__ = "0.1.0"
__all__ = ["Box", "RealmError", "Result", "connect"]

# Every `realm run` and every guest imports this file, so the SDK loads on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from realm.client.box import Box, Result, connect
    from realm.kernel.errors import RealmError
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'realm' has no attribute {name!r}")
        from realm.client import box

        return getattr(box, name)
