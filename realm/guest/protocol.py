"""What the guest may say. It is untrusted, so every report is two bytes: a kind and a value.

The daemon's side is `realm.wire` messages. On the control socket, `WORKER` carries a new socket,
and the guest forks a worker that runs one command at a time for it. `CULL` ends the largest tree.
`INTERCEPT` carries a socket for requests about mount points, and `MOUNTED` their last names.

Such a request is one packet: a serial byte, a byte of renameat2's flags, and one path to remove or
two to rename, with a NUL between. The answer is the serial, and 0, an errno or `DECLINED`.
"""

REPORT_SIZE = 2

# On the control socket, once.
READY = 1
# From a worker. The value of the first three is the command's status.
EXITED = 2  # Nothing is left, and the worker is free.
LINGERING = 3  # It ended by itself and left processes. EMPTY follows the last of them.
KILLED = 4  # A signal ended it, and processes are left.
EMPTY = 5
SUSPENDED = 6
RAW = 7
RUNNING = 8  # The answer to `ASK`, unless the command has ended.

WORKER = "worker"
CULL = "cull"
INTERCEPT = "intercept"
MOUNTED = "mounted"
SPAWN = "spawn"
ASK = "ask"
SIGNAL = "signal"
RESIZE = "resize"

DECLINED = 255

# Seconds between SIGTERM and SIGKILL when a command's tree is ended.
GRACE = 1.0
