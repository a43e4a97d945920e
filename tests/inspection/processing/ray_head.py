"""Starts a Ray head on loopback only, prints its two addresses, and stops when stdin is closed."""

import socket
import sys

import ray
from ray._private.node import Node
from ray.util.client.server.server import serve

# Even with the dashboard and usage statistics off, the API server queries cloud metadata addresses.
# Tasks do not require it.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *_, **__: None

context = ray.init(
    address="local",
    num_cpus=2,
    num_gpus=0,
    include_dashboard=False,
    object_store_memory=80_000_000,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
)
with socket.create_server(("127.0.0.1", 0)) as port_reservation:
    client_port = port_reservation.getsockname()[1]
client_server = serve("127.0.0.1", client_port)
print(context.address_info["gcs_address"], f"ray://127.0.0.1:{client_port}", flush=True)
sys.stdin.read()
ray.shutdown()
