"""What the client takes from its machine: proxies, certificates, descriptors and urllib3.

A setting is honoured or refused (LIMIT-6). None is passed over, since the request would then go
where its sender did not mean it to. A machine that cannot work is told why before it buys anything.
"""

import base64
import contextlib
import ipaddress
import os
import re
import ssl
import sys
from typing import NamedTuple
from urllib.parse import unquote

import urllib3

from .._errors import InvalidRequest
from .._request.names import is_loopback

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SPARE_DESCRIPTORS = 32  # For the standard streams, a journal, and the caller's own files.
IF_NO_DESCRIPTOR = "Lower the concurrency, or raise the limit on open files with `ulimit -n`"
IF_NO_AUTHORITY = (
    "If this machine lacks the authority that signed it, install ca-certificates (on macOS, run "
    "Python's Install Certificates.command), or set SSL_CERT_FILE to a file of authorities"
)


class Proxy(NamedTuple):
    """A proxy, with its password kept apart from its URL."""

    url: str
    headers: dict[str, str]
    secrets: list[str]


def check_urllib3() -> None:
    """Refuse a urllib3 that would fail in mid-request. A vendored copy has had no pip to check."""
    version = str(getattr(urllib3, "__version__", "0"))
    numbers = [int(digits) for digits in re.findall("[0-9]+", version)]
    if numbers[2:3] >= [900]:  # The fork numbers its releases so, and takes urllib3's place.
        raise InvalidRequest(
            f"urllib3 has been replaced by urllib3-future {version}, which niquests brings; set "
            "URLLIB3_NO_OVERRIDE=1 before Python starts, or use an environment without it"
        )
    if numbers < [2, 6]:
        raise InvalidRequest(f"urllib3 {version} is too old; run: pip install 'urllib3>=2.6'")


def check_descriptors(connections: int) -> None:
    """Refuse more connections at once than this process may open. macOS allows 256."""
    if sys.platform != "win32":  # There, sockets have no such limit.
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit != resource.RLIM_INFINITY and connections > limit - _SPARE_DESCRIPTORS:
            raise InvalidRequest(
                f"this process may open {limit} files, which is too few for {connections} "
                f"connections. {IF_NO_DESCRIPTOR}",
                option="concurrency",
            )


def proxy_for(scheme: str, host: str, port: int) -> Proxy | None:
    """Return the proxy through which to reach an origin, or None to go direct."""
    if is_loopback(host):
        return None
    from urllib.request import getproxies_environment  # Slow to import.

    settings = getproxies_environment()  # From HTTPS_PROXY, https_proxy and their like.
    if any(_exempts(entry, host, port) for entry in re.split(r"[,\s]+", settings.get("no", ""))):
        return None
    for kind in (scheme, "all"):
        if setting := settings.get(kind, "").strip():
            return _read_proxy(f"{kind.upper()}_PROXY", setting)
    return None


def tls_context() -> ssl.SSLContext:
    """Return a context that trusts the authorities that variables name, or else the system's."""
    context = urllib3.util.create_urllib3_context()
    named = [(name, os.environ[name]) for name in _BUNDLE_VARIABLES if os.environ.get(name)]
    if not named:
        context.load_default_certs()  # OpenSSL reads SSL_CERT_DIR for this by itself.
        return context
    folders = os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)
    named += [("SSL_CERT_DIR", folder) for folder in folders if os.path.isdir(folder)]
    for name, path in named:
        try:
            if os.path.isdir(path):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError as error:
            raise InvalidRequest(f"cannot load {name} ({path!r}): {error}") from None
    return context


def _exempts(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers an origin: as "*", an address, a range or a domain."""
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"([^:]+|\[.+\]):([0-9]{1,5})", entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    try:
        network = ipaddress.ip_network(entry.strip("[]"), strict=False)
        return ipaddress.ip_address(host) in network
    except ValueError:  # One of the two is a name.
        domain = entry.lower().lstrip("*").strip(".")
        return bool(domain) and f".{host.rstrip('.')}".endswith(f".{domain}")


def _read_proxy(variable: str, setting: str) -> Proxy:
    if "://" not in setting:
        setting = f"http://{setting}"
    url = None
    with contextlib.suppress(ValueError):  # SECRET-2: urllib3's error would quote the password.
        url = urllib3.util.parse_url(setting)
    if url is None or url.scheme not in ("http", "https") or not url.host:
        raise InvalidRequest(
            f"{variable} must look like http://[user:password@]host:port; SOCKS is not supported"
        )
    address = f"{url.scheme}://{url.netloc}"
    if not url.auth:
        return Proxy(address, {}, [])
    user, _, password = map(unquote, url.auth.partition(":"))
    basic = base64.b64encode(f"{user}:{password}".encode()).decode()
    return Proxy(address, {"proxy-authorization": f"Basic {basic}"}, [basic, password])
