"""How to reach a channel or an index: the proxy and the certificates."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.network import stalls


@dataclass(frozen=True)
class Network:
    proxies: dict[str, str] = field(default_factory=dict)  # by scheme
    ca_bundle: str = ""
    # True if the bundle comes from the other tool's settings. It may then cover only that tool's server.
    ca_is_borrowed: bool = False
    stall_seconds: float = stalls.DEFAULT_SECONDS

    def variables(self, scratch: Path) -> dict[str, str]:
        """These settings in the form that rattler and uv read."""
        variables = {}
        for scheme, proxy in self.proxies.items():
            variables[f"{scheme}_proxy"] = variables[f"{scheme.upper()}_PROXY"] = proxy
        if self.ca_is_borrowed and os.path.isfile(self.ca_bundle):
            import certifi

            both = scratch / "certificates.pem"
            both.write_bytes(b"\n".join(Path(path).read_bytes() for path in (self.ca_bundle, certifi.where())))
            variables["SSL_CERT_FILE"] = str(both)
        elif self.ca_bundle:
            variables["SSL_CERT_DIR" if os.path.isdir(self.ca_bundle) else "SSL_CERT_FILE"] = self.ca_bundle
        return variables


def combine(own: Network, fallback: Network, environ: Mapping[str, str], tool_timeout: str = "") -> Network:
    """Use a tool's own settings first, then the standard variables, then the other tool's settings.

    The last matters to someone who has only ever configured pip, and now needs conda packages too.
    """
    inherited = {
        scheme: proxy
        for scheme, proxy in fallback.proxies.items()
        if not any(environ.get(name) for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY"))
    }
    bundles = (
        environ.get("ACCELENV_CA_BUNDLE"),
        own.ca_bundle,
        *(environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")),
        fallback.ca_bundle,
    )
    bundle = next((os.path.abspath(os.path.expanduser(path)) for path in bundles if path), "")
    if bundle and not Path(bundle).exists():
        raise BadInput(
            f"The CA bundle {bundle} doesn't exist.",
            "Correct ACCELENV_CA_BUNDLE, SSL_CERT_FILE, conda's `ssl_verify` or pip's `cert`, whichever names it.",
        )
    is_borrowed = not any(bundles[:-1])
    return Network({**inherited, **own.proxies}, bundle, is_borrowed, stalls.limit(environ, tool_timeout))
