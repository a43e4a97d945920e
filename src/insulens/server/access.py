"""Access control: requests must be same-origin, and come from loopback or present the token."""

import hashlib
import hmac
import ipaddress
import re
import socket
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from insulens.system.errors import InsulensError

_HOST_PATTERN = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True, slots=True)
class AccessPolicy:
    """The address to listen on, and the token, which a non-loopback `host` requires."""

    host: str = "127.0.0.1"
    token: str | None = None

    def __post_init__(self) -> None:
        if not self.token and not _is_loopback(self.host):
            raise InsulensError(
                f"--host {self.host or '(all addresses)'} is reachable from other computers: "
                "set INSULENS_TOKEN (or --token) to a long secret, or omit --host"
            )
        if self.token and not re.fullmatch("[!-~]+", self.token):
            raise InsulensError("the token is not a valid header value: use ASCII without spaces")

    def is_host_allowed(self, host_header: str) -> bool:
        """Return False for a foreign domain, which DNS rebinding may resolve to this computer."""
        if not (match := _HOST_PATTERN.fullmatch(host_header.lower())):
            return False
        name = match[1] or match[2]
        if _is_loopback(name) or _is_loopback(self.host):
            return _is_loopback(name)
        hostname = socket.gethostname().lower()
        local_names = (self.host.lower(), hostname, f"{hostname}.local")
        return bool(_parse_ip_address(name)) or name in local_names


class AccessMiddleware:
    """ASGI middleware that enforces `policy`.

    If `serves_pages` is True, a browser can exchange `?token=` for a session cookie.
    """

    def __init__(self, app: ASGIApp, policy: AccessPolicy, serves_pages: bool) -> None:
        self.app, self.policy, self.serves_pages = app, policy, serves_pages
        self.token_digest = _compute_digest(policy.token or "")
        # Browsers share cookies between ports, and two servers may run at once.
        self.cookie_name = f"insulens-{_compute_digest(self.token_digest)[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        try:
            response = self._check_request(Request(scope)) if scope["type"] == "http" else None
        except HTTPException as error:
            response = JSONResponse({"error": error.detail}, error.status_code, error.headers)
        await (response or self.app)(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> Response | None:
        """Return None to accept `request`, or the sign-in redirect. Raise to reject it."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A service with a token may be behind a proxy or have a cluster DNS name.
        if (self.serves_pages or not self.policy.token) and not self.policy.is_host_allowed(host):
            raise HTTPException(403, "foreign Host header: use the address printed at startup")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "foreign Origin header: cross-origin requests are forbidden")
        if not self.policy.token or request.scope["path"] == "/health":
            return None
        query_token = request.query_params.get("token", "")
        if self.serves_pages and self._matches_token(_compute_digest(query_token)):
            redirect = RedirectResponse("./", 303)
            redirect.set_cookie(self.cookie_name, self.token_digest, httponly=True)
            return redirect
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._matches_token(_compute_digest(token.strip())):
            return None
        if self.serves_pages and self._matches_token(request.cookies.get(self.cookie_name, "")):
            return None
        hint = "send 'Authorization: Bearer TOKEN'"
        if self.serves_pages:
            hint = "open the address that insulens printed at startup, which ends in ?token="
        raise HTTPException(401, f"missing or wrong token: {hint}", {"WWW-Authenticate": "Bearer"})

    def _matches_token(self, digest: str) -> bool:
        return hmac.compare_digest(digest.encode(), self.token_digest.encode())


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _parse_ip_address(name)) else name == "localhost"
