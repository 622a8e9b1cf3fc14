"""A session's private copy of the workspace, and what crosses to and from it."""
