"""The small server inside a sandbox (`init`, `worker`, `terminal`) and its host end.

The parts that run inside use the standard library only, and little of it, to start fast.
"""
