"""Waits for an hour in each way that the clock library replaces, and prints how long each seemed to take."""

import asyncio
import ctypes
import platform
import select
import signal
import threading
import time
from collections.abc import Callable

HOUR = 3600
libc = ctypes.CDLL(None)


def timespec(seconds: float) -> object:
    return (ctypes.c_long * 2)(int(seconds), int(seconds % 1 * 1e9))


def zeroed() -> object:
    return ctypes.create_string_buffer(128)


def condition() -> None:
    mutex = zeroed()
    libc.pthread_mutex_lock(mutex)
    libc.pthread_cond_timedwait(zeroed(), mutex, timespec(time.time() + HOUR))


def futex() -> None:
    number = 202 if "x86" in platform.machine() else 98
    wait_bitset, any_bit = ctypes.c_long(9), ctypes.c_long(-1)
    libc.syscall(ctypes.c_long(number), zeroed(), wait_bitset, None, timespec(time.monotonic() + HOUR), None, any_bit)


def with_signals_blocked() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(HOUR)


WAITS: dict[str, Callable[[], object]] = {
    "clock_nanosleep": lambda: time.sleep(HOUR),
    "nanosleep": lambda: libc.nanosleep(timespec(HOUR), None),
    "sleep": lambda: libc.sleep(HOUR),
    "select": lambda: select.select([], [], [], HOUR),
    "poll": lambda: select.poll().poll(HOUR * 1000),
    "ppoll": lambda: libc.ppoll(None, None, timespec(HOUR), ctypes.create_string_buffer(b"\xff" * 128)),
    "epoll": lambda: asyncio.run(asyncio.sleep(HOUR)),
    "semaphore": lambda: threading.Event().wait(HOUR),
    "condition": condition,
    "futex": futex,
    "blocked": with_signals_blocked,
}

for name, wait in WAITS.items():
    began = time.monotonic(), time.time()
    wait()
    print(name, round((time.monotonic() - began[0]) / 60), round((time.time() - began[1]) / 60))
