"""Puts agents under Realm: `realm install`, `uninstall` and `hook`."""
