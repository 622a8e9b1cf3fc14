"""A sandbox driver on NVIDIA OpenShell, through its CLI and a local Podman gateway."""
