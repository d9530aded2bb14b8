"""One node of a Ray cluster that stays on loopback: `python ray_node.py NAME FOLDER [HEAD_ADDRESS]`.

It prints the cluster's address and runs until its standard input closes. `ray start` will not do for a test:

- To find its own address, Ray opens a socket towards a public one, and it swaps 127.0.0.1 for the result.
- Its dashboard process starts even with the dashboard off, and asks the clouds' metadata addresses where it runs,
  even with usage statistics off.
- Its search for accelerators can ask Google's metadata address.
- Each node starts two agents with servers of their own.
"""

import os
import socket
import sys

LOOPBACK = "127.0.0.1"
SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps 127.0.0.1 as it is, and looks for no other address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_ray_event": "0",
    "RAY_enable_core_worker_ray_event_to_aggregator": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_memory_monitor_refresh_ms": "0",
}
AGENTS = ("--dashboard_agent_command", "--runtime_env_agent_command")


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (LOOPBACK, "localhost", "::1"):
        raise RuntimeError(f"Ray tried to reach {host}")


def main(name, folder, head=None):
    os.environ.update(SETTINGS)
    sys.addaudithook(refuse_other_hosts)
    from ray import _raylet
    from ray._private import services
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    def replace(owner, attribute, stand_in):
        getattr(owner, attribute)  # a Ray that has renamed it must fail here, and not run with its default
        setattr(owner, attribute, stand_in)

    def without_agents(command, *others, start=services.start_ray_process, **options):
        flags = dict(word.split("=", 1) for word in command if word.startswith("--") and "=" in word)
        if AGENTS[0] in flags:
            # The raylet insists on agents and waits for their ports, so it gets idle ones and -1, Ray's "not in use".
            idle = f'{sys.executable} -S -c "import signal; signal.pause()"'
            command = [f"{word.split('=')[0]}={idle}" if word.startswith(AGENTS) else word for word in command]
            for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
                _raylet.persist_port(
                    flags["--session_dir"], flags["--node_id"], getattr(_raylet, f"{port}_PORT_NAME"), -1
                )
        return start(command, *others, **options)

    replace(services, "start_ray_process", without_agents)
    replace(Node, "start_api_server", lambda *_, **__: None)
    replace(ResourceAndLabelSpec, "_get_current_node_accelerator", staticmethod(lambda *_, **__: (None, 0)))
    unused = socket.socket()  # bound and never listening, so that the port is nobody else's
    unused.bind((LOOPBACK, 0))
    parameters = RayParams(
        runtime_env_agent_port=unused.getsockname()[1],
        min_worker_port=0,
        max_worker_port=0,
        node_ip_address=LOOPBACK,
        node_name=name,
        gcs_address=head,
        temp_dir=folder,
        num_cpus=1,
        num_gpus=0,
        object_store_memory=100 * 1024**2,
        plasma_directory=folder,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
    )
    node = Node(parameters, head=head is None, shutdown_at_exit=True, spawn_reaper=False)
    print(node.gcs_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
