"""The one HTTP session, for all of accelenv's own requests: proxy, certificates, logins, time-out and retries.

requests is imported late: it takes a tenth of a second, and an install seldom needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from accelenv.base.addresses import Address
from accelenv.base.secrets import hidden
from accelenv.network import stalls
from accelenv.network.connection import Network

if TYPE_CHECKING:
    import requests

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_SECONDS_FOR_A_STATUS = 5

Result = TypeVar("Result")


def shown(url: str) -> str:
    """The address without its login, its token, or its query, which may be a signature."""
    return hidden(str(Address.of(url)._replace(query="", fragment=""))) if "://" in url else url


def whole(response: requests.Response) -> requests.Response:
    """A `read` that takes in the body, and leaves the status to the caller."""
    response.content  # noqa: B018
    return response


class Session:
    def __init__(
        self,
        network: Network,
        *,
        login_of: Callable[[str], tuple[str, str] | None] = lambda url: None,
        insecure_hosts: Collection[str] = (),
        client_certificate: str = "",
    ) -> None:
        import requests

        self._network, self._login_of, self._insecure_hosts = network, login_of, insecure_hosts
        self._session = requests.Session()
        self._session.cert = client_certificate or None

    def request(self, method: str, url: str, read: Callable[[requests.Response], Result], **options: Any) -> Result:
        """What `read` makes of the response. It is called again after a retry, so it must start from nothing.

        Raises SourceUnavailable when the retries are spent, and requests' own errors for what no retry would mend.
        """
        import requests
        from urllib3.exceptions import ProtocolError, ReadTimeoutError

        seconds = self._network.stall_seconds

        def attempt() -> Result:
            try:
                with self._send(method, url, seconds, **options) as response:
                    if response.status_code in _PASSING_STATUSES:
                        raise stalls.Interrupted(f"the server answered {response.status_code} {response.reason}")
                    return read(response)
            except requests.RequestException as error:
                if isinstance(error, requests.Timeout) or any(
                    isinstance(each, ReadTimeoutError) for each in error.args
                ):
                    raise stalls.stalled(seconds) from None
                if any(isinstance(each, ProtocolError) for each in error.args):
                    raise stalls.Interrupted("the connection broke") from None
                raise

        # Not urllib3's Retry, which can't try again once the body has begun.
        return stalls.with_retries(lambda: shown(url), attempt)

    def status_of(self, url: str) -> int:
        """It asks once and briefly. 0 if there is no answer."""
        import requests

        try:
            with self._send("HEAD", url, min(_SECONDS_FOR_A_STATUS, self._network.stall_seconds)) as response:
                return response.status_code
        except requests.RequestException:
            return 0

    def _send(self, method: str, url: str, seconds: float, **options: Any) -> requests.Response:
        # With each request, because requests lets its environment variables overrule a session's settings.
        parts = urlsplit(url)
        is_trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & set(self._insecure_hosts)
        settings: dict[str, Any] = {
            "auth": self._login_of(url),  # requests drops it when it is redirected to another host
            "proxies": dict(self._network.proxies),
            "verify": False if is_trusted else self._network.ca_bundle or True,
        }
        return self._session.request(method, url, timeout=seconds, stream=True, **settings | options)
