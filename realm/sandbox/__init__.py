"""What a sandbox is shown: the system, toolchains, and the paths that the settings grant."""
