"""Runs a command as some containers do, with `ptrace` forbidden. For x86-64."""

import ctypes
import errno
import os
import struct
import sys

LOAD, JUMP_IF_EQUAL, RETURN, PTRACE = 0x20, 0x15, 0x06, 101
REFUSE, ALLOW = 0x50000 | errno.EPERM, 0x7FFF0000
NO_NEW_PRIVS, SECCOMP, FILTER = 38, 22, 2

steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, PTRACE), (RETURN, 0, 0, REFUSE), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SECCOMP, FILTER, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
