"""Finds exceptions and stand-alone error lines. Ranks interleave, so each speaker is followed separately."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from vdiag.facts.run import Frame, Record
from vdiag.parsers.vllm_log.records import is_plain, is_prose

MAX_CONTINUATION = 40  # lines of one message
MAX_FRAMES = 300

TRACEBACK = "Traceback (most recent call last)"
CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# File "core.py", line 9, in run   and IPython's   File ~/core.py:9, in Core.run(self)   and rich's   │ /core.py:9 in
# run │
FRAME = re.compile(
    r'File "?([^"]{1,1000})", line \d{1,9}(?:,? in (\S{1,200}))?'
    r"|(?:File |│ |(?=/))(\S{1,1000}\.py)(?::\d{1,9},?)? in (?:\w{1,100}\.)?([\w<>]{1,200})"
)
CUT_OFF = "The traceback is cut off before its exception"
GUTTER = re.compile(r"(?:[|+] {1,12}){1,6}")  # an ExceptionGroup draws one beside its members
_ENDINGS = (
    "Error|Exception|Interrupt|Failed|Failure|Timeout|OutOfResources|NotFound|TooLarge|Unsupported|ExceptionGroup"
)
# torch.OutOfMemoryError: CUDA out of memory.   AssertionError   ray.exceptions.RayTaskError(ValueError): ...
EXCEPTION = re.compile(
    rf"(?P<type>(?:[A-Za-z_]\w{{0,60}}\.){{0,8}}(?:[A-Za-z_]\w{{0,60}})?(?:{_ENDINGS})(?:_\w{{1,40}})?)"
    r"(?:\([\w.]{1,60}\))?(?:: ?(?P<message>.*)|$)"
)
# Straight after a traceback's frames, any class name will do: socket.gaierror: ...   StopIteration
ANY_EXCEPTION = re.compile(
    r"(?P<type>(?:[a-z_]\w{0,60}\.){1,8}\w{1,60}(?=: )|(?:[a-z_]\w{0,60}\.){0,8}[A-Z][a-z]{1,30}[A-Z]\w{1,60})"
    r"(?:: ?(?P<message>.*)|$)"
)
# How shells, compilers, C++ runtimes, launchers and Docker report that something failed.
NATIVE_ERROR = re.compile(
    r"^(?:[\w./\-]{1,200}(?: [a-z]{1,20})?(?::\d{1,6}){0,2}: (?:fatal )?error: |(?:ERROR|FATAL|error|fatal):? "
    r"|Value error, |Assertion failed, |terminate called |what\(\):|Fatal Python error|!!!!!!! Segfault|docker: "
    r"|Error response from daemon"
    r"|nvidia-container-cli: |Failed to initialize NVML|NVIDIA-SMI has failed|(?:ptxas|nvcc) fatal"
    r"|(?:CUDA|Cuda|HIP|NCCL|cuBLAS) [Ee]rror|Failed: Cuda error|Memory access fault by GPU|LLVM ERROR"
    r"|(?:[\w./\-]{1,200}: (?:line \d{1,6}: {1,9}\d{1,9} )?|\[\d\]\+? {1,4}(?:\d{1,9} )?)?"
    r"(?:Killed|Terminated|Bus error|Segmentation fault|Illegal instruction|Aborted)(?:$| \(core| {2}| [a-z./]{1,40} )"
    r"|[\w./\-]{1,200}: (?:line \d{1,6}: )?[\w./\-]{1,200}: command not found)"
    r"|Assertion `[^`]{1,400}` failed|symbol lookup error|error while loading shared libraries"
)
# Lines that say an engine or a worker is gone, at whatever level they are logged.
DEATHS = (
    "died unexpectedly",
    "died, exit code",
    "died with exit code",
    "exited unexpectedly",
    "EngineCore failed to start",
    "EngineCore encountered a fatal error",
    "EngineCore hit an exception",
    "WorkerProc hit an exception",
    "WorkerProc failed",
    "Exception in worker",
    "Engine background task failed",
    "Engine iteration timed out",
    "is already dead",
    "Watchdog caught collective operation timeout",
    "watchdog thread terminated with exception",
    "watchdog got stuck",
)
DEATH = re.compile("|".join(map(re.escape, DEATHS)))
INLINE_EXCEPTION = re.compile(rf"(?P<type>[A-Z]\w{{0,60}}(?:{_ENDINGS}))\(['\"](?P<message>.*)")  # V0 logs a repr
SHELL_PROMPT = re.compile(
    r"(?:\([\w.\-]{1,60}\) )?(?:\[?[\w.\-]{1,60}@[\w.\-]{1,80}[: ][^$#]{0,200})?[$#\u276f](?: |$)"
)
REMARK = re.compile(r" (?:is|was) what (?:I|we) | (?:I|we) (?:get|got|see|saw|had) ")  # ValueError: x is what I get
IGNORED = ("Exception ignored ", "--- Logging error ---", "Exception in thread")

LITERALS = frozenset(
    {TRACEBACK, *DEATHS, *IGNORED, "Error:", "Exception:", "error:", "ERROR", "CRITICAL", "KeyboardInterrupt"}
    | {"terminate called", "Killed", "Terminated", "Bus error", "Segmentation fault", "Segfault", "Aborted"}
    | {"Illegal instruction", "Fatal Python error", "CUDA error", "Cuda error", "Assertion `", "Memory access fault"}
)


@dataclass(slots=True)
class Raised:
    """An exception or an error line while it is being collected."""

    position: int  # of its record
    type: str
    parts: list[str]
    positions: list[int]
    frames: tuple[Frame, ...] = ()
    chain: int = 0  # the position of the first exception of its chain
    ignored: bool = False  # Python said so, or it only ended a thread

    @property
    def message(self) -> str:
        return "\n".join(self.parts).strip()


@dataclass(slots=True)
class _Speaker:
    frames: list[Frame] = field(default_factory=list)
    in_traceback: bool = False
    expects_code: bool = False
    open: Raised | None = None  # may still get continuation lines
    previous: Raised | None = None
    chained: bool = False
    ignored: bool = False
    last: int = 0  # the position of its traceback's latest line


def find_raised(records: Sequence[Record]) -> tuple[list[Raised], set[int]]:
    """The exceptions and error lines in order, and the positions of all lines that are part of a traceback."""
    found: list[Raised] = []
    inside: set[int] = set()
    speakers: dict[tuple[object, ...], _Speaker] = {}
    for position, record in enumerate(records):
        who = (record.line.origin, record.pid or record.process, record.rank)
        if record.level and (bare := speakers.get((*who, "", ""))):
            bare.open = None
        text = record.message.strip()
        # Some loggers put their header on a traceback's first line only, and the rest follows bare.
        key = (
            (*who, "", "")
            if text.startswith(TRACEBACK) and not record.location
            else (*who, record.location, record.level)
        )
        speaker = speakers.get(key) or speakers.setdefault(key, _Speaker())
        if gutter := GUTTER.match(text):
            text = text[gutter.end() :]
        if _follow_traceback(speaker, record, text):
            speaker.last = position
            inside.add(position)
            continue
        if record.level and not record.location:
            # uvicorn and others put their level on a message's first line only.
            speaker.open = None
        raised = _read_raised(speaker, record, text, position)
        if raised is not None and _continues(speaker, raised, text):
            raised = None
        if raised is not None:
            raised.frames, raised.ignored = tuple(speaker.frames), speaker.ignored
            raised.chain = speaker.previous.chain if speaker.chained and speaker.previous else position
            raised.ignored |= bool(speaker.chained and speaker.previous and speaker.previous.ignored)
            found.append(raised)
            speaker.open = speaker.previous = raised
            speaker.frames = []
            speaker.in_traceback = speaker.chained = speaker.ignored = speaker.expects_code = False
            inside.add(position)
        elif speaker.expects_code:
            speaker.frames[-1] = speaker.frames[-1]._replace(code=text[:400])
            speaker.expects_code = False
            inside.add(position)
        elif speaker.open is not None and _may_continue(speaker.open, records, position):
            if text:
                speaker.open.parts.append(text)
                speaker.open.positions.append(position)
                inside.add(position)
        else:
            speaker.open = None
    for speaker in speakers.values():
        if speaker.in_traceback:
            code = [frame.code for frame in speaker.frames[-1:] if frame.code.startswith("raise ")]
            found.append(
                Raised(
                    speaker.last,
                    "",
                    [CUT_OFF, *code],
                    [speaker.last],
                    tuple(speaker.frames),
                    speaker.last,
                    speaker.ignored,
                )
            )
    return sorted(found, key=lambda raised: raised.position), inside


def _follow_traceback(speaker: _Speaker, record: Record, text: str) -> bool:
    if TRACEBACK in text[:80] and not EXCEPTION.match(text):
        speaker.chained |= speaker.open is not None and speaker.open.message.endswith(":")  # a nested traceback
        speaker.frames, speaker.in_traceback, speaker.expects_code = [], True, False
        speaker.ignored |= record.level == "WARNING"
    elif text.startswith(CHAINED):
        speaker.chained = True
    elif text.startswith(IGNORED):
        speaker.ignored = True
    elif text.startswith(("File ", "│ ", "/")) and (frame := FRAME.match(text)):
        # Ray and the model inspector print another process's frames inside an exception's message.
        speaker.chained |= speaker.open is not None and not speaker.in_traceback
        del speaker.frames[MAX_FRAMES:]
        speaker.frames.append(Frame(frame[1] or frame[3], frame[2] or frame[4] or "", record.line))
        speaker.expects_code = True
    else:
        return bool(text) and bool(speaker.frames) and not text.strip("^~ ")
    speaker.open = None
    return True


def _read_raised(speaker: _Speaker, record: Record, text: str, position: int) -> Raised | None:
    quiet = record.level in ("DEBUG", "INFO") and not speaker.frames
    match = None if quiet else EXCEPTION.match(text)
    if match and match["message"] is None and not speaker.frames and match["type"] in _ENDINGS.split("|"):
        match = None  # the word "Error" alone is a heading
    if match is None and speaker.frames and not speaker.expects_code:
        match = ANY_EXCEPTION.match(text)
    if match is None and (record.level in ("ERROR", "CRITICAL") or (is_plain(record) and not speaker.frames)):
        match = INLINE_EXCEPTION.match(text)
    if match and (speaker.frames or not (is_plain(record) and REMARK.search(text))):
        return Raised(position, match["type"], [match["message"] or ""], [position])
    if speaker.expects_code or not text or is_prose(record):
        return None
    if DEATH.search(text) or (not quiet and record.level != "WARNING" and NATIVE_ERROR.search(text)):
        return Raised(position, "", [text], [position])
    if record.level in ("ERROR", "CRITICAL") and speaker.open is None and not (speaker.frames or speaker.in_traceback):
        return Raised(position, "", [text], [position])
    return None


def _continues(speaker: _Speaker, raised: Raised, text: str) -> bool:
    """Whether a line that looks like an error of its own is the rest of the one before it."""
    before = speaker.open
    if before is None or speaker.frames or len(before.parts) >= MAX_CONTINUATION:
        return False
    if before.parts[-1].startswith("terminate called") or text.startswith("nccl"):
        return True
    return bool(before.type) and (before.parts[-1].endswith(":") or (not raised.type and not DEATH.search(text)))


def _may_continue(raised: Raised, records: Sequence[Record], position: int) -> bool:
    record, last = records[position], records[raised.positions[-1]]
    if len(raised.parts) >= MAX_CONTINUATION or position - raised.positions[-1] > 200:
        return False
    if record.level:
        return record.time == last.time
    if not is_plain(record):
        return True
    # Where nothing marks a line as a program's, the message ends at a prompt, at prose or at a wide gap.
    return position - raised.positions[-1] <= 2 and not is_prose(record) and not SHELL_PROMPT.match(record.message)
