"""A batch's workers on a Ray cluster. Inputs travel with their tasks, so the nodes need no shared file system."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vdiag.api.fleet.pool import Worker, WorkerLost
from vdiag.api.fleet.work import Failed, Task, perform
from vdiag.facts.cluster import Node
from vdiag.facts.errors import InputError
from vdiag.facts.release import VERSION
from vdiag.probes.ray_cluster import NodeLost, RayCluster, WorkerDied
from vdiag.reading.sources import reason

LARGEST_SENT = 64 * 1024**2  # a longer input is read faster where it lies than it is sent
MOST_WORKERS = 128  # by default: each holds an input and a result in this process's memory


class RayWorkers:
    def __init__(self, cluster: RayCluster, jobs: int | None) -> None:
        self._cluster = cluster
        self._nodes = [_of_this_version(node) for node in cluster.greet()]
        self._lost: dict[str, str] = {}
        usable = [node for node in self._nodes if node.problem is None]
        if not usable:
            first = self._nodes[0]
            raise InputError(f"no node of the Ray cluster can run the batch; {first.name}: {first.problem}")
        # A head is often given no CPUs, to keep work off it.
        cpus = {node: node.cpus for node in usable} if any(node.cpus for node in usable) else dict.fromkeys(usable, 1)
        places = [node for turn in range(max(cpus.values())) for node in usable if turn < cpus[node]]
        self.workers: list[Worker] = [partial(self._run, node) for node in places[: jobs or MOST_WORKERS]]

    def unused(self) -> list[tuple[str, str]]:
        """The name of each node that took no part or dropped out, and why."""
        problems = ((node.name, node.problem or self._lost.get(node.id)) for node in self._nodes)
        return [(name, problem) for name, problem in problems if problem]

    def _run(self, node: Node, task: Task) -> Any:
        if node.id in self._lost:
            raise WorkerLost
        try:
            files = {name: path.read_bytes() for name, path in task.files.items() if isinstance(path, Path)}
        except OSError as error:
            return Failed(reason(error))
        try:
            return self._cluster.run(node, perform, replace(task, files=files))
        except NodeLost as error:
            self._lost[node.id] = str(error)
            raise WorkerLost from None
        except WorkerDied as error:
            return Failed(str(error))


def _of_this_version(node: Node) -> Node:
    if node.problem or node.vdiag == VERSION:
        return node
    return replace(node, problem=f"it has vdiag {node.vdiag}, and this batch runs {VERSION}")
