"""Run a function on the nodes of a Ray cluster that is already up. vdiag never starts one."""

import io
import logging
import os
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from vdiag.facts.cluster import Node
from vdiag.facts.errors import InputError
from vdiag.reading.redact import redact
from vdiag.reading.sources import printable, reason

CONNECT_SECONDS = 5
GREETING_SECONDS = 45  # Ray has to start a Python there, which may lie on NFS
_MOST_AT_ONCE = 256
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Ray speaks gRPC, whose server answers this preface and empty settings with a frame of settings.
_HTTP2_SETTINGS = b"\x04"
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _HTTP2_SETTINGS + bytes(5)
_NOT_RAY = "what listens there does not answer as a Ray head (port 6379 by default)"

# Ray reads these when it is imported.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder to the cluster
}
_UNLESS_SET = {
    "RAY_NUM_REDIS_GET_RETRIES": "2",
    "RAY_nums_py_gcs_reconnect_retry": "1",
    "RAY_py_gcs_connect_timeout_s": "10",
    "RAY_gcs_server_request_timeout_seconds": "20",
}
# Else Ray swaps a loopback address for this host's own, which it finds by opening a socket towards a public one.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class NodeLost(Exception):
    """The node is dead, or does not answer."""


class WorkerDied(Exception):
    """The node lives, but the process that ran the function gave no result."""


@contextmanager
def connected(address: str) -> Iterator["RayCluster"]:
    """`address` is HOST:PORT of the head, ray://HOST:PORT of its client server, or "auto"."""
    resolved = (os.environ.get("RAY_ADDRESS") or address) if address == "auto" else address
    place = None if address == resolved == "auto" else _host_and_port(resolved)
    with _variables(
        {**_UNLESS_SET, **os.environ, **_ALWAYS, **(_ON_LOOPBACK if place and place[0] in _LOOPBACK else {})}
    ):
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs Ray, at the cluster's version: pip install ray==VERSION") from None
        if ray.is_initialized():  # by the caller, whose session it stays
            if address != "auto":
                raise InputError('this process is already connected to Ray; pass ray="auto" to use that cluster')
            yield RayCluster(ray)
            return
        if place and (problem := _unreachable(*place)):
            raise InputError(f"cannot reach Ray at {resolved}: {problem}")
        # Whatever its settings, Ray prints the cluster's news there, with real host names and into our JSON.
        with redirect_stdout(io.StringIO()):
            try:
                _join(ray, resolved)
                yield RayCluster(ray)
            finally:
                ray.shutdown()


def _host_and_port(address: str) -> tuple[str, int]:
    """Ray would take "local", or an empty address, as an order to start a cluster."""
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("", "ray") and parts.hostname and parts.port and not parts.username:
            return parts.hostname, parts.port
    shown = redact(printable(address))[:200]
    raise InputError(f"--ray {shown!r}: give HOST:PORT of the head (port 6379 by default), ray://HOST:PORT, or auto")


def _unreachable(host: str, port: int) -> str | None:
    """Ray itself retries for minutes, also where the port is its dashboard's."""
    try:
        connection = socket.create_connection((host, port), CONNECT_SECONDS)
    except (OSError, UnicodeError) as error:
        return reason(error)
    with connection, suppress(OSError):
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return None
        connection.sendall(_HTTP2_GREETING)
        with connection.makefile("rb") as answer:
            if answer.read(4)[3:] == _HTTP2_SETTINGS:
                return None
    return _NOT_RAY


def _join(ray: Any, address: str) -> None:
    try:
        # Ray puts the working folder on its workers' import path, and that may hold evidence.
        with tempfile.TemporaryDirectory(prefix="vdiag-") as empty, chdir(empty), _silenced():
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:
        cause = error.__cause__ or error
        if type(error).__name__ == "AuthenticationError":  # which older releases lack
            words = (
                "its token is missing or wrong; set RAY_AUTH_TOKEN to what `ray get-auth-token` prints on the head, "
                "or RAY_AUTH_MODE=disabled if the cluster has none"
            )
        elif "No node info found" in str(cause):
            words = "this machine is not one of its nodes; run vdiag on one, or give its ray://HOST:10001 address"
        elif "GCS" in str(cause):
            words = _NOT_RAY
        elif address == "auto" and isinstance(error, ConnectionError):
            words = "none runs on this machine; give the head's HOST:PORT"
        else:
            words = _one_line(error)
        raise InputError(f"cannot join the Ray cluster at {address}: {words}") from None


@contextmanager
def _variables(wanted: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name, value in wanted.items() if os.environ.get(name) != value}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def _silenced() -> Iterator[None]:
    """Ray's native code prints each failed attempt to connect."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        for stream in saved:
            os.dup2(nowhere, stream)
        yield
    finally:
        os.close(nowhere)
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)


def _one_line(error: object) -> str:
    return redact(printable(" ".join(str(error).split())))[:300]


class RayCluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray

    def greet(self) -> list[Node]:
        """Every node, with its version of vdiag or the reason why nothing can run there."""

        # Nested, so that Ray sends its code: a module's function is sent by name, and needs vdiag to be there.
        def version() -> str | None:
            try:
                from vdiag.facts.release import VERSION
            except ModuleNotFoundError as error:
                if error.name != "vdiag":
                    raise
                return None
            return VERSION

        greeted = []
        for node, found in self.run_everywhere(self._nodes(), version, seconds=GREETING_SECONDS):
            lacking = None if found else "vdiag is not installed in the Python that runs Ray there"
            greeted.append(replace(node, vdiag=found, problem=node.problem or lacking))
        return greeted

    def run_everywhere(
        self, nodes: list[Node], function: Callable[..., Any], *arguments: Any, seconds: float
    ) -> list[tuple[Node, Any]]:
        """Each node with its result, or with its problem and None."""

        def ask(node: Node) -> tuple[Node, Any]:
            try:
                return node, None if node.problem else self.run(node, function, *arguments, seconds=seconds)
            except (NodeLost, WorkerDied) as error:
                return replace(node, problem=str(error)), None

        pool = ThreadPoolExecutor(min(len(nodes), _MOST_AT_ONCE) or 1)
        try:
            return list(pool.map(ask, nodes))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def run(self, node: Node, function: Callable[..., Any], *arguments: Any, seconds: float | None = None) -> Any:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        ray, errors = self._ray, self._ray.exceptions
        # It reserves no CPU, since vLLM's placement groups may hold them all and the task would wait for ever.
        there = NodeAffinitySchedulingStrategy(node.id, soft=False)
        pending = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(function).remote(*arguments)
        start = time.monotonic()
        while True:
            try:
                return ray.get(pending, timeout=2)
            except errors.GetTimeoutError:
                is_late = seconds is not None and time.monotonic() - start > seconds
                if problem := self._death(node) or (f"no answer within {seconds:g} s" if is_late else None):
                    ray.cancel(pending)
                    raise NodeLost(problem) from None
            except errors.RayTaskError as error:
                raise WorkerDied(f"{type(error.cause).__name__}: {_one_line(error.cause)}") from None
            except errors.RayError as error:
                if problem := self._death(node):
                    raise NodeLost(problem) from None
                if isinstance(error, errors.OutOfMemoryError):
                    raise WorkerDied("Ray killed its worker for lack of memory") from None
                if isinstance(error, errors.WorkerCrashedError):
                    raise WorkerDied("its Ray worker died") from None
                raise NodeLost(f"Ray cannot run a task there ({type(error).__name__})") from None

    def _death(self, node: Node) -> str | None:
        """Ray takes many missed heartbeats to call a node dead, but a closed port says so at once."""
        try:
            row = next((row for row in self._ray.nodes() if row["NodeID"] == node.id), None)
        except (self._ray.exceptions.RayError, OSError):
            return "the cluster's head stopped answering"
        if row is None or not row["Alive"]:
            return _obituary(row or {})
        if not self._ray.util.client.ray.is_connected():  # a client need not have a route to the nodes
            try:
                socket.create_connection((node.address, row["NodeManagerPort"]), 1).close()
            except ConnectionRefusedError:
                return "it is dead: its Ray process refuses connections"
            except OSError:
                return None  # slow or gone, which the heartbeats will tell
        return None

    def _nodes(self) -> list[Node]:
        """The living, and each dead node that has not come back."""

        def place(row: Mapping[str, Any]) -> tuple[str, str, str]:
            address, host = row["NodeManagerAddress"], row["NodeManagerHostname"]
            named = row.get("NodeName") or address
            return (host or address) if named == address else named, host, address

        table = self._ray.nodes()
        living = {place(row) for row in table if row["Alive"]}
        dead = {place(row): row for row in table if place(row) not in living}
        rows = sorted([*(row for row in table if row["Alive"]), *dead.values()], key=place)
        uses = Counter(place(row)[0] for row in rows)
        nodes = []
        for row in rows:
            (name, host, address), resources = map(printable, place(row)), row.get("Resources", {})
            nodes.append(
                Node(
                    row["NodeID"],
                    name if uses[name] == 1 else f"{name} ({row['NodeID'][:8]})",
                    host,
                    address,
                    cpus=int(resources.get("CPU", 0)),
                    gpus=int(resources.get("GPU", 0)),
                    is_head="node:__internal_head__" in resources,
                    problem=None if row["Alive"] else _obituary(row),
                )
            )
        return nodes


def _obituary(row: Mapping[str, Any]) -> str:
    why = _one_line(row.get("DeathReasonMessage") or "").rstrip(".")
    return f"it is dead: {why}" if why else "it is dead"
