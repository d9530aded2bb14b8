"""Diagnose many inputs, and render their postmortems."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from vdiag.api.fleet import work
from vdiag.api.fleet.inventory import Entry
from vdiag.api.fleet.pool import LocalWorker, spread, usable_cores
from vdiag.api.fleet.store import DIAGNOSES, REPORTS, Store, stem_for
from vdiag.api.fleet.work import Failed, Task
from vdiag.facts.fleet import Fleet, Row
from vdiag.facts.release import VERSION

if TYPE_CHECKING:
    from vdiag.api.fleet.names import Disguise
    from vdiag.api.fleet.on_ray import RayWorkers


class Crew:
    """This machine's workers, and a cluster's if there is one. What the cluster cannot do is done here."""

    def __init__(self, local: Sequence[LocalWorker], remote: "RayWorkers | None") -> None:
        self.local, self.remote = local, remote

    def run(self, label: str, tasks: Mapping[int, Task], sizes: Sequence[int]) -> Iterator[tuple[int, Any]]:
        # Largest first, or one long log at the end would leave every other core idle.
        waiting = dict(sorted(tasks.items(), key=lambda item: -sizes[item[0]]))
        with _progress(label, len(tasks)) as advance:
            if self.remote is not None:
                from vdiag.api.fleet.on_ray import LARGEST_SENT

                sent = {key: task for key, task in waiting.items() if sizes[key] <= LARGEST_SENT}
                for key, result in spread(sent, self.remote.workers):
                    del waiting[key]
                    advance()
                    yield key, result
            for key, result in spread(waiting, self.local):
                advance()
                yield key, result

    def run_here(self, label: str, task: Task) -> Any:
        with _progress(label, 1):
            return self.local[0](task)


@contextmanager
def hired(jobs: int | None = None, ray: str | None = None) -> Iterator[Crew]:
    with ExitStack() as stack:
        remote = None
        if ray is not None:
            from vdiag.api.fleet.on_ray import RayWorkers
            from vdiag.probes.ray_cluster import connected

            remote = RayWorkers(stack.enter_context(connected(ray)), jobs)
        cores = usable_cores()
        local = [LocalWorker() for _ in range(min(jobs or cores, cores) if remote else jobs or cores)]
        for worker in local:
            stack.callback(worker.close)
        yield Crew(local, remote)


@contextmanager
def _progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    if not total or sys.stderr is None or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        line = bar.add_task(label, total=total)
        yield lambda: bar.advance(line)


class Survey:
    """Inputs on their way to rows."""

    def __init__(self, entries: Sequence[Entry], crew: Crew, anonymize: bool) -> None:
        self._crew = crew
        self._sizes = [entry.size() for entry in entries]
        self._rows = {
            key: Row(entry.name, "error", problem=entry.problem) for key, entry in enumerate(entries) if entry.problem
        }
        self._tasks = {
            key: Task(work.diagnose_input, entry.name, entry.files(entry.name))
            for key, entry in enumerate(entries)
            if not entry.problem
        }
        self._stems = [stem_for(entry.name) for entry in entries]
        self._made_from: dict[int, str] = {}
        self._disguise = self._disguised(entries) if anonymize else None

    def _disguised(self, entries: Sequence[Entry]) -> "Disguise":
        """Every input is read once for its names, so that each is replaced the same way in all."""
        from vdiag.api.fleet.names import Disguise, disguised_files

        tasks = {key: Task(work.find_names, "input", disguised_files(entries[key], "input")) for key in self._tasks}
        found = dict(sorted(self._crew.run("Finding names", tasks, self._sizes)))
        disguise = Disguise(names for names in found.values() if not isinstance(names, Failed))
        self._tasks = {}
        for key, entry in enumerate(entries):
            names = found.get(key) or Failed(entry.problem or "")
            if isinstance(names, Failed):
                self._rows[key] = Row(disguise.name(entry, str(key + 1)), "error", problem=disguise.text(names.problem))
                continue
            # The content keeps anyone from confirming a guess at the name, and other inputs do not move it.
            name = disguise.name(entry, _digest(entry.name, names.digest)[:12])
            self._tasks[key] = Task(
                work.diagnose_input, name, disguised_files(entry, name), disguise.aliases(names.aliases)
            )
            self._stems[key] = name.rpartition("/")[2]
        return disguise

    def diagnose(self, store: Store | None = None, for_reports: bool = False) -> None:
        tasks = {key: replace(task, wants_digest=for_reports) for key, task in self._tasks.items()}
        for key, result in self._crew.run("Diagnosing", tasks, self._sizes):
            task = tasks[key]
            if isinstance(result, Failed):
                self._rows[key] = Row(task.name, "error", problem=self._told(result.problem))
                continue
            saved = store.write(f"{DIAGNOSES}/{self._stems[key]}.json", result.json) if store else None
            self._rows[key] = replace(result.row, diagnosis=saved)
            self._made_from[key] = _digest(VERSION, self._stems[key], result.digest)

    def report(self, store: Store, render: bool) -> None:
        """Link the reports that still hold, and with `render` make the others."""
        tasks = {}
        for key, made_from in self._made_from.items():
            if kept := store.keep_report(made_from):
                self._rows[key] = replace(self._rows[key], report=kept)
            elif render:
                tasks[key] = replace(self._tasks[key], step=work.render_postmortem)
        for key, page in self._crew.run("Rendering reports", tasks, self._sizes):
            if isinstance(page, Failed):
                self._rows[key] = replace(self._rows[key], problem=f"no report: {self._told(page.problem)}")
            else:
                saved = store.write(f"{REPORTS}/{self._stems[key]}.html", page, self._made_from[key])
                self._rows[key] = replace(self._rows[key], report=saved)

    def fleet(self) -> Fleet:
        unused = self._crew.remote.unused() if self._crew.remote else []
        notes = (
            f"The Ray node {self._disguise.host(name) if self._disguise else name} was left out: {self._told(problem)}."
            for name, problem in unused
        )
        return Fleet(tuple(row for _, row in sorted(self._rows.items())), notes=tuple(notes))

    def _told(self, problem: str) -> str:
        return self._disguise.text(problem) if self._disguise else problem


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:32]
