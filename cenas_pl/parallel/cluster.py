"""Starting and joining Ray, so that it contacts nothing outside the cluster.

`python -m cenas_pl.parallel.cluster --node-ip-address IP ...` is `ray start` under the same guard.
"""

import argparse
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest.mock import patch
from urllib.parse import urlsplit

from ..errors import UserError

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10


def require_ray() -> None:
    if not find_spec("ray"):
        raise UserError('ray.address needs Ray, which is not installed; pip install "ray>=2.61"')


@contextmanager
def no_outside_contact(ip: str = LOOPBACK) -> Iterator[None]:
    """Ray has no settings for these. If it renames one, `patch` raises and nothing starts."""
    replaced = {
        # The dashboard's process runs even with the dashboard and usage statistics off. It asks
        # three clouds' metadata services where it is, and tells ray.io that statistics are off.
        "ray._private.node.Node.start_api_server": None,
        # This finds the node's address by aiming a socket at a public DNS server.
        "ray._private.services.node_ip_address_from_perspective": ip,
        "ray._private.accelerators.tpu._get_tpu_metadata": None,
    }
    # The last keeps the processes that Ray starts from aiming that socket.
    inherited = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with ExitStack() as stack:
        for name, answer in replaced.items():
            stack.enter_context(patch(name, return_value=answer))
        stack.enter_context(patch.dict(os.environ, inherited))
        yield


@contextmanager
def connected(address: str) -> Iterator[None]:
    """To a cluster, or for `local` to a new one on loopback. A caller's own connection is kept."""
    require_ray()
    import ray

    if ray.is_initialized():
        yield
        return
    if address not in ("local", "auto"):
        _require_listener(address)
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        _join(address)
        yield


def _join(address: str) -> None:
    import ray

    # Without a token of its own, a new cluster would write one into the home folder.
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)} if address == "local" else {}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with no_outside_contact(), patch.dict(os.environ, token):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError) as error:
        raise UserError(
            f"cannot join Ray at {address} ({error}); "
            "this machine must be a node of the cluster, with its RAY_AUTH_TOKEN"
        ) from error
    finally:
        if signal.getsignal(signal.SIGTERM) is not on_sigterm:
            signal.signal(signal.SIGTERM, on_sigterm)


def _require_listener(address: str) -> None:
    """Ray would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if "/" in address or not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise UserError(f"ray.address must be local, auto or HOST:PORT, not {address!r}") from None
    except OSError as error:
        raise UserError(f"no Ray cluster answers at {address} ({error}); start it") from error


def start_node() -> None:
    parser = argparse.ArgumentParser(description="Other options go to `ray start`.")
    parser.add_argument("--node-ip-address", required=True, help="How the others reach this node.")
    known, others = parser.parse_known_args()
    require_ray()
    from ray.scripts.scripts import start

    with no_outside_contact(known.node_ip_address):
        start([f"--node-ip-address={known.node_ip_address}", *others])


if __name__ == "__main__":
    try:
        start_node()
    except UserError as error:
        print(f"cenas: {error}", file=sys.stderr)
        sys.exit(2)
