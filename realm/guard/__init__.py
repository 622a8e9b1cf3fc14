"""Protects what is inside a workspace: its secrets, and the files that the host would run."""
