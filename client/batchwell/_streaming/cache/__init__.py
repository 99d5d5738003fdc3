"""The disk cache of stored rows, which all processes of a user share.

Correctness rests on one rule: a process uses a row only after verifying its checksum in the current
version of the file, and downloads a row that fails. Locks only prevent duplicates and enforce the
size limit, and nothing needs to be synced to disk.
"""
