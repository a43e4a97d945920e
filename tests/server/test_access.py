import socket

import pytest

from insulens.server.access import AccessPolicy
from insulens.system.errors import InsulensError


@pytest.mark.parametrize("token", [None, ""])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "laptop.example"])
def test_policy_requires_token_for_non_loopback_host(host, token):
    with pytest.raises(InsulensError, match="INSULENS_TOKEN"):
        AccessPolicy(host, token)


@pytest.mark.parametrize(
    ("header", "on_loopback", "on_network"),
    [
        ("127.0.0.1:8001", True, True),
        ("LOCALHOST:9000", True, True),
        ("[::1]:8001", True, True),
        ("192.0.2.7:8001", False, True),
        ("laptop.local", False, True),
        ("localhost.elsewhere.example", False, False),
        ("127.0.0.1.elsewhere.example:8001", False, False),
        ("elsewhere.example@localhost", False, False),
        ("", False, False),
    ],
)
def test_policy_accepts_only_local_host_headers(monkeypatch, header, on_loopback, on_network):
    monkeypatch.setattr(socket, "gethostname", lambda: "Laptop")
    assert AccessPolicy().is_host_allowed(header) == on_loopback
    assert AccessPolicy("0.0.0.0", "s3cret").is_host_allowed(header) == on_network
