"""The daemon: one per state folder, serving every interface through one table of operations."""
