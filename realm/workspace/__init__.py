"""The workspace as files on the host: contained access, and the watcher of changes."""
