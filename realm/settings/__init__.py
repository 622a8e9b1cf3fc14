"""The settings: their model, loading, editing and trust, and the plugins that they choose."""
