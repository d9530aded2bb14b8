"""Joining a cluster, with a stand-in for Ray. tests/test_ray.py has the real one."""

import os
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from vdiag import InputError
from vdiag.probes import ray_cluster
from vdiag.probes.ray_cluster import RayCluster, connected

GRPC = b"\0\0\0\x04\0\0\0\0\0"


@pytest.fixture
def ray(monkeypatch):
    def init(address, **options):
        stand_in.joined = SimpleNamespace(address=address, variables=dict(os.environ), folder=Path.cwd())

    stand_in = SimpleNamespace(
        joined=None, init=init, is_initialized=lambda: False, shutdown=lambda: print("(raylet) gpu-7 is dead")
    )
    monkeypatch.setitem(sys.modules, "ray", stand_in)
    for name in ("RAY_ADDRESS", "RAY_USE_TLS"):
        monkeypatch.delenv(name, raising=False)
    return stand_in


@contextmanager
def answering(reply):
    def serve():
        with server.accept()[0] as client:
            client.recv(1024)
            client.sendall(reply)
            client.recv(1024)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"


def test_ray_is_joined_without_usage_statistics_uploads_or_chatter_and_the_settings_do_not_stay(
    ray, monkeypatch, capsys
):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    before = dict(os.environ)
    with answering(GRPC) as address, connected(address):
        pass
    switches = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_UV_RUN_RUNTIME_ENV", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")

    assert [ray.joined.variables[name] for name in switches] == ["0"] * 3
    assert ray.joined.folder != Path.cwd()
    assert dict(os.environ) == before
    assert capsys.readouterr().out == ""


def test_auto_cannot_start_a_cluster_through_rays_variable(ray, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(InputError, match="give HOST:PORT"), connected("auto"):
        pass


def test_a_session_of_the_callers_is_used_and_left_open(ray):
    ray.is_initialized, ray.shutdown = lambda: True, lambda: pytest.fail("it was closed")
    with connected("auto"):
        assert ray.joined is None
    with pytest.raises(InputError, match="already connected"), connected("127.0.0.1:6379"):
        pass


@pytest.mark.parametrize("reply", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b""], ids=["a web server", "silence"])
def test_a_port_that_is_not_rays_is_refused_before_ray_retries_it(ray, monkeypatch, reply):
    monkeypatch.setattr(ray_cluster, "CONNECT_SECONDS", 0.5)
    with answering(reply) as address, pytest.raises(InputError, match="not answer as a Ray head"), connected(address):
        pass
    assert ray.joined is None


def test_a_node_that_came_back_is_not_dead_and_namesakes_are_told_apart():
    def row(identity, host, alive=True):
        place = {"NodeManagerAddress": "127.0.0.1", "NodeName": "127.0.0.1", "NodeManagerHostname": host}
        return {"NodeID": identity, "Alive": alive, **place}

    table = [row("1", "back", False), row("2", "back"), row("3", "gone", False), row("4", "gone", False)]
    cluster = RayCluster(SimpleNamespace(nodes=lambda: [*table, row("5", "twin"), row("6", "twin")]))
    cluster.run = lambda *_, **__: "1.0"

    assert {node.name: node.problem for node in cluster.greet()} == {
        "back": None,
        "gone": "it is dead",
        "twin (5)": None,
        "twin (6)": None,
    }


@pytest.mark.parametrize("address", ["", "local", "head", "http://head:8265", "head:port", "ray://a:hunter2@head:1"])
def test_an_address_that_names_no_running_cluster_is_refused_before_ray_sees_it(cli, address, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    code, _, error = cli("probe", "--ray", address)

    assert (code, error.count("\n")) == (2, 1)
    assert "give HOST:PORT" in error
    assert "hunter2" not in error


def test_a_missing_ray_is_one_line(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    code, _, error = cli("probe", "--ray", "127.0.0.1:6379")
    assert (code, error) == (2, "vdiag: --ray needs Ray, at the cluster's version: pip install ray==VERSION\n")


def test_an_unreachable_address_is_one_line(cli, ray):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert cli("probe", "--ray", address) == (2, "", f"vdiag: cannot reach Ray at {address}: connection refused\n")
