"""The honest answer when no rule explains a failure."""

from vdiag.facts.finding import Fix
from vdiag.facts.run import Failure
from vdiag.rules.case import Case
from vdiag.rules.rule import Hit, Reading, rule


def first_fault(case: Case) -> Failure | None:
    """The first real exception. Of a chain, the last link: the ones before it were caught."""
    failures = [failure for failure in case.run.failures if failure.role != "handled"] if case.run else []
    faults = [fault for fault in case.faults if fault.type] or list(case.faults)
    if not faults:
        return failures[0] if failures else None
    return [fault for fault in faults if fault.chain == faults[0].chain][-1]


@rule(
    "unknown",
    "No rule explains this failure",
    about="The run failed, and none of vdiag's rules matches. The verdict gives the first real exception, with its "
    "phase and rank, and does not guess.",
    remedy="Collect the whole log at DEBUG level with the machine's state, and search vLLM's issues for the exception.",
    references=["https://docs.vllm.ai/en/latest/usage/troubleshooting.html"],
)
def unknown(case: Case, hit: Hit) -> Reading:
    return read_unknown(case, hit)


def read_unknown(case: Case, hit: Hit) -> Reading:
    failure = hit.failure
    settle = "The whole output (stdout and stderr), `vllm collect-env`, and `dmesg` from the time of the failure."
    record = Fix(
        "Record the next launch, which saves the whole log, the machine and how the process ended",
        "vdiag record -o vllm-run -- "
        + (
            case.launch.text
            if case.launch and case.launch.form == "shell" and case.launch.text.startswith("vllm ")
            else "vllm serve MODEL"
        ),
    )
    if failure is None or failure.role == "wrapper":
        what = "only reports that something else failed" if failure else "shows that the process ended"
        return Reading(
            f"The one sign of failure {what}, and the fault itself is not in this input. It is printed earlier, "
            "often on the other stream or by a worker. A process that is killed prints nothing at all.",
            [record],
            confidence="possible",
            settle=settle,
            title="The cause is not in this input",
        )
    where = [f"in {failure.record.process}"] if failure.record.process else []
    if failure.record.rank is not None:
        where.append(f"on rank {failure.record.rank}")
    frame = failure.frames[-1] if failure.frames else None
    if frame:
        where.append(f"at {frame.function or 'the top level'} of {'/'.join(frame.path.split('/')[-3:])}")
    summary = failure.text.partition("\n")[0][:300]
    debug = case.fix("Run it again with debug logging", env={"VLLM_LOGGING_LEVEL": "DEBUG"}, cost="A much longer log")
    return Reading(
        f"The first real fault{' ' if where else ''}{', '.join(where)} is: {summary}",
        [debug, record],
        [frame.line if frame else None],
        confidence="possible",
        settle=settle,
    )
