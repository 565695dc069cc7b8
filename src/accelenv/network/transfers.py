"""accelenv's own HTTP requests, with the stall limit and retries."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import requests
from urllib3.exceptions import HTTPError as BrokenBody
from urllib3.exceptions import ProtocolError

from accelenv.base.addresses import Address
from accelenv.base.secrets import hidden
from accelenv.network import stalls

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_SLOWEST_UPLOAD = 10_000  # bytes a second. An upload's progress can't be seen, so it gets time by its size

Result = TypeVar("Result")


def shown(url: str) -> str:
    """The address without its login, its token, or its query, which may be a signature."""
    return hidden(str(Address.of(url)._replace(query="", fragment=""))) if "://" in url else url


def whole(response: requests.Response) -> requests.Response:
    """A `read` that takes in the body, and leaves the status to the caller."""
    response.content  # noqa: B018
    return response


def request(
    session: requests.Session,
    method: str,
    url: str,
    seconds: float,
    read: Callable[[requests.Response], Result],
    **options: Any,
) -> Result:
    """What `read` makes of the response. It is called again after a retry, so it must start from nothing.

    Raises SourceUnavailable when the retries are spent, and requests' own errors for what no retry would mend.
    """

    def attempt() -> Result:
        progress = _Progress(head_start=len(options.get("data") or b"") / _SLOWEST_UPLOAD)

        def transfer() -> Result:
            with session.request(method, url, timeout=seconds + 1, stream=True, **options) as response:
                if response.status_code in _PASSING_STATUSES:
                    raise stalls.Interrupted(f"the server answered {response.status_code} {response.reason}")
                response.raw = _CountedBody(response.raw, progress)
                return read(response)

        try:
            return _unless_stalled(transfer, progress, seconds)
        except requests.Timeout:
            raise stalls.stalled(seconds) from None
        except (BrokenBody, requests.ConnectionError) as error:
            if isinstance(error, BrokenBody) or any(isinstance(cause, ProtocolError) for cause in error.args):
                raise stalls.Interrupted("the connection broke") from None
            raise

    return stalls.with_retries(lambda: shown(url), attempt)


class _Progress:
    def __init__(self, head_start: float) -> None:
        self.last = time.monotonic() + head_start
        self.is_abandoned = False
        self._bytes = 0

    def add(self, count: int) -> None:
        self._bytes += count
        if self._bytes >= stalls.LEAST_BYTES:
            self.last, self._bytes = time.monotonic(), 0


class _CountedBody:
    """Hands on bytes as they arrive. A plain read would wait for a whole block, and hide a slow download's progress."""

    def __init__(self, body: Any, progress: _Progress) -> None:
        self._body, self._progress = body, progress
        self.close, self.release_conn = body.close, body.release_conn

    def read(self, size: int) -> bytes:
        data: bytes = self._body.read1(size, decode_content=True)
        if self._progress.is_abandoned:
            raise stalls.Interrupted("it was given up")
        self._progress.add(len(data))
        return data


def _unless_stalled(transfer: Callable[[], Result], progress: _Progress, seconds: float) -> Result:
    """In a thread, because a socket's time-out notices neither trickling headers nor a hung name look-up."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(transfer())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        while not wait([outcome], progress.last + seconds - time.monotonic()).done:
            if time.monotonic() >= progress.last + seconds:
                raise stalls.stalled(seconds)
    finally:
        progress.is_abandoned = True
    return outcome.result()
