"""Checkpoints of a workspace, and the ways back to them."""
