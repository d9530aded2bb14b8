"""How Docker, systemd and Slurm report the end of a process."""

import re
from collections.abc import Sequence

from vdiag.facts.lines import Line
from vdiag.facts.machine import HostEvent, Machine
from vdiag.parsers.machine.text import MachineText

SIGNS = (
    *("exited with code", "Exited (", "Restarting (", '"OOMKilled"', '"ExitCode"', '"ShmSize"', ".service", ".scope"),
    *("Main PID:", "(Result: ", "slurmstepd", "srun: ", "CANCELLED AT", "OUT_OF_ME", "TIMEOUT ", "oom_kill event"),
)
BODY = ('"Memory":', '"IpcMode":')

COMPOSE_EXIT = re.compile(r"(?!(?:[Ii]t|and|but|then) )[\w.-]{1,128} exited with code (\d{1,3})(?: \(restarting\))?")
DOCKER_PS = re.compile(r"\b(?:Exited|Restarting) \((\d{1,3})\) (?:\d{1,4}|About an?|Less than a) \w{3,8} ago")
INSPECTED = re.compile(r'"(OOMKilled|ExitCode|ShmSize|Memory|IpcMode)": ?"?(\w{1,18})')  # "OOMKilled": true,
# vllm.service: Main process exited, code=killed, status=9/KILL; `systemctl status` says (code=killed, signal=KILL)
UNIT_EXIT = re.compile(
    r"(?:Main process exited, |Main PID: \d{1,10} \()code=(\w{1,10}), (?:status=(\d{1,3})|signal=(\w{1,8}))"
)
UNIT_OOM = re.compile(  # vllm.service: Failed with result 'oom-kill'.
    r"\.(?:service|scope): (?:A process of this unit has been killed by the OOM|Failed with result 'oom-kill'"
    r"|systemd-oomd killed)|Active: \w{1,12} .{0,20}\(Result: oom-kill\)"
)
UNIT_TIMEOUT = re.compile(
    r"\.service: [Ss]tart(?:-post)? operation timed out"
)  # vllm.service: start operation timed out.
# slurmstepd: error: *** JOB 42 ON node1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***
JOB_CANCELLED = re.compile(
    r"\*\*\* (?:JOB|STEP) \S{1,40} ON \S{1,64} CANCELLED AT \S{1,30}(?: DUE (?:TO|to) ([A-Za-z ]{1,30}))?"
)
JOB_OOM = re.compile(  # slurmstepd: error: Detected 1 oom_kill event in StepId=42.0.
    r"error: Detected \d{1,6} oom[-_]kill event|^srun: error: \S{1,64} tasks? \S{1,40} Out Of Memory"
    r"|error: (?:Job \d{1,12} e|E)xceeded (?:job |step )?memory limit|^\d[\w.+]{0,30} .{0,200}\bOUT_OF_ME"
)
JOB_TIMEOUT = re.compile(r"\d[\w.+]{0,30} .{0,200}\bTIMEOUT \d{1,3}:\d")  # sacct: 42 vllm gpu 8 TIMEOUT 0:0
# srun: error: node1: task 0: Exited with exit code 1
TASK_EXIT = re.compile(r"srun: error: \S{1,64} tasks? \S{1,40} (?:Exited with exit code (\d{1,3})|(\w{1,12}))")

# Linux's numbers, whatever system reads the log.
SIGNALS = {"HUP": 1, "INT": 2, "ILL": 4, "ABRT": 6, "BUS": 7, "KILL": 9, "SEGV": 11, "TERM": 15}
SIGNAL_WORDS = {"Aborted": 6, "Bus": 7, "Killed": 9, "Segmentation": 11, "Terminated": 15}
JOB_REASONS = {"TIME LIMIT": "time limit", "PREEMPTION": "preempted", "NODE FAILURE": "node failure"}


def parse(lines: Sequence[Line]) -> MachineText:
    events: list[HostEvent] = []
    settings: dict[str, tuple[str, Line]] = {}
    for line in lines:
        if not any(sign in line.text for sign in (*SIGNS, *BODY)):
            continue
        text = " ".join(line.text.split())
        for key, value in INSPECTED.findall(text):
            settings.setdefault(key, (value, line))
            if key == "OOMKilled" and value == "true":
                events.append(HostEvent("oom_kill", line, in_cgroup=True))
            # The entries of a health check have an ExitCode too, but come after the container's own.
            elif key == "ExitCode" and value.isdecimal() and value != "0" and settings[key][1] is line:
                events.append(HostEvent("exit", line, int(value)))
        if event := _docker(text, line) or _systemd(text, line) or _slurm(text, line):
            events.append(event)
    claimed = {event.line for event in events} | {line for _, line in settings.values()}
    return MachineText(_container(settings), tuple(events), frozenset(claimed))


def _container(settings: dict[str, tuple[str, Line]]) -> Machine:
    numbers = {key: int(value) for key, (value, _) in settings.items() if value.isdecimal()}
    limit = numbers.get("Memory") or None
    if not numbers.get("ShmSize") or settings.get("IpcMode", ("",))[0] == "host":
        return Machine(memory_limit=limit)
    return Machine(memory_limit=limit, shm_size=numbers["ShmSize"], shm_line=settings["ShmSize"][1])


def _docker(text: str, line: Line) -> HostEvent | None:
    match = COMPOSE_EXIT.fullmatch(text) or DOCKER_PS.search(text)
    return HostEvent("exit", line, int(match[1])) if match else None


def _systemd(text: str, line: Line) -> HostEvent | None:
    if match := UNIT_EXIT.search(text):
        number = int(match[2]) if match[2] else SIGNALS.get(match[3])
        code = number if number is None or match[1] == "exited" else 128 + number
        return HostEvent("exit", line, code)
    if UNIT_OOM.search(text):
        return HostEvent("oom_kill", line)
    return HostEvent("stopped", line, subject="start timeout") if UNIT_TIMEOUT.search(text) else None


def _slurm(text: str, line: Line) -> HostEvent | None:
    if match := JOB_CANCELLED.search(text):
        return HostEvent("stopped", line, subject=JOB_REASONS.get((match[1] or "").strip(), "cancelled"))
    if JOB_OOM.search(text):
        return HostEvent("oom_kill", line, in_cgroup=True)
    if JOB_TIMEOUT.match(text):
        return HostEvent("stopped", line, subject="time limit")
    match = TASK_EXIT.match(text)
    if match and (match[1] or match[2] in SIGNAL_WORDS):
        return HostEvent("exit", line, int(match[1]) if match[1] else 128 + SIGNAL_WORDS[match[2]])
    return None
