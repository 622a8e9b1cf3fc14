"""The defaults that the daemon, the SDK, the CLI and MCP share."""

#: How many checkpoints `log` lists, and at most.
LOG_LIMIT, MAX_LOG_LIMIT = 50, 2000
#: How many records `audit` gives, and how many refusals `why` does.
AUDIT_LIMIT, WHY_LIMIT = 50, 20
