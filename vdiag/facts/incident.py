"""All the evidence for one incident."""

from dataclasses import dataclass, field

from vdiag.facts.launch import Launch
from vdiag.facts.lines import Line
from vdiag.facts.machine import HostEvent, Machine
from vdiag.facts.metrics import Scrape
from vdiag.facts.recording import Recording
from vdiag.facts.run import Run


@dataclass(frozen=True, slots=True)
class Incident:
    lines: tuple[Line, ...] = ()  # every line that was kept, prose included, file after file
    runs: tuple[Run, ...] = ()
    launches: tuple[Launch, ...] = ()  # pasted or given; none is rebuilt from a log
    machine: Machine = field(default_factory=Machine)
    events: tuple[HostEvent, ...] = ()
    recording: Recording | None = None
    scrapes: tuple[Scrape, ...] = ()  # /metrics pages, as they were given
    notes: tuple[str, ...] = ()  # what was cut or passed over in reading
