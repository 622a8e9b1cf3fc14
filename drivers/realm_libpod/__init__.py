"""A sandbox driver on Podman 5: one hardened container for each workspace."""
