"""Where a job's nodes meet: an address of each that the others can reach, and ports that no other job has."""

from __future__ import annotations

import contextlib
import fcntl
import ipaddress
import json
import os
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from accelenv.base import messages
from accelenv.base.errors import CheckFailed, MachineCannot
from accelenv.jobs.step.supervise import State

_SECONDS_TO_MEET = 900
_USERS_OF_PORTS = ("torch", "jax", "tensorflow")  # a program may use several
_SIOCGIFADDR = 0x8915


class JobNode(NamedTuple):
    address: str
    ports: Mapping[str, int]

    def place(self, framework: str) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"{host}:{self.ports[framework]}"


class Meeting(NamedTuple):
    nodes: Sequence[JobNode]
    rank: int

    @property
    def own(self) -> JobNode:
        return self.nodes[self.rank]

    @property
    def is_misnamed(self) -> bool:
        """Whether gloo, which listens on the address of the host's name, would be out of the others' reach."""
        addresses = _addresses(socket.gethostname())
        return not _is_loopback(self.own.address) and (not addresses or any(map(_is_loopback, addresses)))


@contextlib.contextmanager
def held(count: int, first_node: str, state: State, environ: Mapping[str, str]) -> Iterator[Meeting]:
    """Wait for all nodes. The ports stay this job's until the context ends."""
    # Under PBS and Torque, PBS_NODENUM counts hosts. Torque's PBS_VNODENUM counts CPUs.
    rank = int(environ.get("SLURM_NODEID") or environ.get("PBS_NODENUM") or 0) if count > 1 else 0
    with contextlib.ExitStack() as stack:
        ports = {name: stack.enter_context(_reserved_port()) for name in _USERS_OF_PORTS}
        if count == 1:
            yield Meeting([JobNode(first_node, ports)], 0)
            return
        # Only another node can tell the first one's address: on itself, its name may stand for 127.0.1.1.
        card: dict[str, Any] = {"host": socket.gethostname(), "ports": ports}
        if rank:
            first = _first_address(first_node, _cards(state, [0])[0]["host"])
            card |= {"first": first, "address": _own_address_towards(first)}
        draft = state.folder / f"draft-{rank}"
        draft.write_text(json.dumps(card))
        draft.replace(state.folder / f"node-{rank}.json")
        cards = _cards(state, range(count))
        cards[0]["address"] = cards[1]["first"]
        yield Meeting([JobNode(each["address"], each["ports"]) for each in cards], rank)


def interface_with(address: str) -> str | None:
    with socket.socket() as asker:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no IPv4 address
                answer = fcntl.ioctl(asker, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None


@contextlib.contextmanager
def _reserved_port() -> Iterator[int]:
    """Bound and never listening: the kernel gives the port to no other job, and a framework can still listen on it."""
    with socket.socket() as claim:
        claim.bind(("", 0))
        # Only now, or an older kernel could hand out a port that another job holds in the same way.
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield claim.getsockname()[1]


def _cards(state: State, ranks: Sequence[int]) -> list[dict[str, Any]]:
    deadline = time.monotonic() + _SECONDS_TO_MEET
    while True:
        present = set(os.listdir(state.folder))  # listed, not opened: NFS remembers for longer that a name was absent
        absent = [str(rank) for rank in ranks if f"node-{rank}.json" not in present]
        if not absent:
            return [json.loads((state.folder / f"node-{rank}.json").read_text()) for rank in ranks]
        if state.failure():
            raise CheckFailed("Another node of this job failed.", "Its message is in this log.")
        if time.monotonic() > deadline:
            raise MachineCannot(
                f"Node {messages.some_of(absent)} of the job never answered.",
                f"Check that all nodes share {state.folder}.",
            )
        time.sleep(0.2)


def _first_address(schedulers_name: str, host: str) -> str:
    addresses = [*_addresses(schedulers_name), *_addresses(host)]
    usable = [each for each in addresses if not _is_loopback(each)]
    if host == socket.gethostname():  # two of the scheduler's nodes on one machine
        usable = addresses
    if not usable:
        names = " or ".join(dict.fromkeys((schedulers_name, host)))
        raise MachineCannot(
            f"{socket.gethostname()} knows no address of the job's first node, {names}, that leads there.",
            "Ask the site to correct /etc/hosts or the DNS, or Slurm's NodeAddr.",
        )
    return usable[0]


def _own_address_towards(address: str) -> str:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as asker:
            asker.connect((address, 1))  # only chooses the route, and sends nothing
            return str(asker.getsockname()[0])
    except OSError as error:
        raise MachineCannot(
            f"{socket.gethostname()} can't reach the job's first node at {address}: {error.strerror}.", "Tell the site."
        ) from None


def _addresses(name: str) -> list[str]:
    """IPv4 comes first. An IPv6 address that holds only on one link is left out."""
    try:
        found = [str(each[4][0]) for each in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
    return sorted((each for each in found if not each.startswith("fe80:")), key=lambda each: ":" in each)


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
