"""A bridge to an Anda engine server, over HTTP. The server stays outside the sandbox."""
