"""`realm mcp`: the SDK's operations as tools of the Model Context Protocol."""
