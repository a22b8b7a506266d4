"""Waits in each way that the run's clock replaces, and prints how many minutes each seemed to take.

Usage: waits.py [SECONDS]
"""

import asyncio
import ctypes
import os
import platform
import select
import signal
import sys
import threading
import time
from collections.abc import Callable

LENGTH = int(sys.argv[1]) if sys.argv[1:] else 3600
libc = ctypes.CDLL(None)


def timespec(seconds: float) -> object:
    return (ctypes.c_long * 2)(int(seconds), int(seconds % 1 * 1e9))


def zeroed() -> object:
    return ctypes.create_string_buffer(128)


def condition() -> None:
    mutex = zeroed()
    libc.pthread_mutex_lock(mutex)
    libc.pthread_cond_timedwait(zeroed(), mutex, timespec(time.time() + LENGTH))


def futex() -> None:
    number = 202 if "x86" in platform.machine() else 98
    wait_bitset, any_bit = ctypes.c_long(9), ctypes.c_long(-1)
    libc.syscall(ctypes.c_long(number), zeroed(), wait_bitset, None, timespec(time.monotonic() + LENGTH), None, any_bit)


def with_signals_blocked() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(LENGTH)


def timerfd() -> None:
    timer = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    libc.timerfd_settime(timer, 0, (ctypes.c_long * 4)(LENGTH // 2, 0, LENGTH // 2, 0), None)
    for _ in range(2):
        os.read(timer, 8)


def amid_ignored_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGRTMIN, signal.SIG_IGN)
    threading.Timer(LENGTH * 0.6, signal.pthread_kill, [threading.get_ident(), signal.SIGRTMIN]).start()
    assert libc.sleep(LENGTH) == 0


WAITS: dict[str, Callable[[], object]] = {
    "clock_nanosleep": lambda: time.sleep(LENGTH),
    "nanosleep": lambda: libc.nanosleep(timespec(LENGTH), None),
    "sleep": lambda: libc.sleep(LENGTH),
    "select": lambda: select.select([], [], [], LENGTH),
    "poll": lambda: select.poll().poll(LENGTH * 1000),
    "ppoll": lambda: libc.ppoll(None, None, timespec(LENGTH), ctypes.create_string_buffer(b"\xff" * 128)),
    "epoll": lambda: asyncio.run(asyncio.sleep(LENGTH)),
    "semaphore": lambda: threading.Event().wait(LENGTH),
    "condition": condition,
    "futex": futex,
    "blocked": with_signals_blocked,
    "ignored": amid_ignored_signals,
}
if "MCP_CHAOS_CLOCK" not in os.environ:
    # Only the tracer sees these.
    WAITS |= {"timerfd": timerfd, "sigtimedwait": lambda: signal.sigtimedwait([signal.SIGUSR1], LENGTH)}

for name, wait in WAITS.items():
    began = time.monotonic(), time.time()
    wait()
    print(name, round((time.monotonic() - began[0]) / 60), round((time.time() - began[1]) / 60))
