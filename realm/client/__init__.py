"""The SDK, which the CLI also uses. `realm run` loads only the modules that import little."""
