"""What a child process is doing, as Linux tells any user: its connections, its processor time and its writing."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

# See sock_diag(7), and `struct tcp_info` in linux/tcp.h. This is where `ss --info` gets its figures.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, _ERROR, _DONE = 4, 20, 0x301, 2, 3
_INET_DIAG_INFO, _ESTABLISHED, _SYN_SENT = 2, 1, 2
_HEADER_SIZE, _INODE_AT, _ATTRIBUTES_AT, _BYTES_RECEIVED_AT = 16, 84, 88, 128


class Activity(NamedTuple):
    received: dict[int, int]  # bytes, for each open TCP connection by its inode
    processor_seconds: float
    written: int
    waits_for_disk: bool


@cache
def is_visible() -> bool:
    """False on macOS, and in sandboxes that imitate only a part of Linux."""
    try:
        return sys.platform == "linux" and _received_by_connection(socket.AF_INET) is not None
    except OSError:
        return False


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    parents = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            parents[int(name)] = int(_status(Path("/proc", name))[1])
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


def of(pids: list[int]) -> Activity:
    files, ticks, written, waits_for_disk = set(), 0, 0, False
    for folder in (Path("/proc", str(pid)) for pid in pids):
        with contextlib.suppress(OSError):  # it has just ended
            for descriptor in (folder / "fd").iterdir():
                with contextlib.suppress(OSError):
                    files.add(os.readlink(descriptor))
            ticks += sum(map(int, _status(folder)[11:15]))
            waits_for_disk |= any(_status(thread)[0] in "DT" for thread in (folder / "task").iterdir())
            written += int((folder / "io").read_text().split()[3])
    received: dict[int, int] = {}
    for address_family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(OSError):  # IPv6 may be switched off
            received |= _received_by_connection(address_family)
    own = {inode: count for inode, count in received.items() if f"socket:[{inode}]" in files}
    return Activity(own, ticks / os.sysconf("SC_CLK_TCK"), written, waits_for_disk)


def _status(folder: Path) -> list[str]:
    """The fields of `stat` that follow the program's name. The first is its state."""
    return (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()


def _received_by_connection(address_family: int) -> dict[int, int]:
    found = {}
    for message in _describe_connections(address_family):
        (inode,), position = struct.unpack_from("I", message, _INODE_AT), _ATTRIBUTES_AT
        while position < len(message):
            length, kind = struct.unpack_from("HH", message, position)
            if kind == _INET_DIAG_INFO and length >= 4 + _BYTES_RECEIVED_AT + 8:
                (found[inode],) = struct.unpack_from("Q", message, position + 4 + _BYTES_RECEIVED_AT)
            position += _aligned(length)
    return found


def _describe_connections(address_family: int) -> Iterator[bytes]:
    states, extras = 1 << _ESTABLISHED | 1 << _SYN_SENT, 1 << _INET_DIAG_INFO - 1
    question = struct.pack("BBBxI48x", address_family, socket.IPPROTO_TCP, extras, states)
    header = struct.pack("IHH8x", _HEADER_SIZE + len(question), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + question)
        while True:
            batch = kernel.recv(1 << 16)
            while batch:
                length, kind = struct.unpack_from("IH", batch)
                if kind == _ERROR or (kind == _DONE and any(batch[_HEADER_SIZE : _HEADER_SIZE + 4])):
                    raise OSError("the kernel doesn't describe its connections")
                if kind == _DONE:
                    return
                yield batch[:length]
                batch = batch[_aligned(length) :]


def _aligned(length: int) -> int:
    return (length + 3) // 4 * 4
