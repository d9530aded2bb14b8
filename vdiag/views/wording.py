"""The words that the terminal and Markdown views share."""

from vdiag.facts.finding import RunVerdict, Verdict
from vdiag.facts.ledger import Amount, Ledger, Term
from vdiag.facts.lines import Line
from vdiag.facts.run import Phase
from vdiag.facts.units import GIB

DURING: dict[Phase, str] = {
    "import": "while importing",
    "configure": "while reading the configuration",
    "init_devices": "while setting up the GPUs",
    "download": "while downloading",
    "load_weights": "while loading weights",
    "compile": "while compiling",
    "profile": "in the profile run",
    "kv_cache": "while sizing the KV cache",
    "graph_capture": "in CUDA graph capture",
    "warm_up": "in the warm-up",
    "start_server": "while starting the server",
    "serving": "while serving",
    "shutdown": "while shutting down",
}
TERMS: dict[Term, str] = {
    "weights": "weights",
    "activations": "activations",
    "non_torch": "non-torch",
    "profiling_peak": "profiling peak",
    "cuda_graphs": "CUDA graphs",
    "kv_cache": "KV cache",
    "outside_budget": "outside the budget",
}


def status(run: RunVerdict) -> str:
    if run.outcome == "ready":
        return "READY, with a problem" if run.root_cause else "READY, with advice" if run.findings else "READY"
    if run.outcome == "incomplete":
        return f"INCOMPLETE: the log stops {DURING[run.phase]}" if run.phase else "INCOMPLETE"
    return f"{run.outcome.upper()} {DURING[run.phase]}" if run.phase else run.outcome.upper()


def subject(run: RunVerdict) -> str:
    facts = run.headline
    parts = [
        facts.vllm_version and f"vLLM {facts.vllm_version}",
        facts.model and facts.model.rstrip("/").rpartition("/")[2],
        facts.tensor_parallel_size and f"TP {facts.tensor_parallel_size}",
        facts.gpu_name,
    ]
    return " · ".join(str(part) for part in parts if part)


def without_cause(run: RunVerdict) -> str:
    """What to say in place of a root cause."""
    if run.outcome == "ready":
        return "It came up, and the log shows no crash." if run.first else "Its metrics show that it is up."
    if run.first is None:
        return "There is no log in this input. Add one, or check a launch with `vdiag preflight`."
    return (
        "The log shows neither a failure nor a finished start. It may be cut off or still running, or the process was "
        "killed, which leaves no line. Add stderr, the exit code, `dmesg` or `kubectl describe pod`."
    )


def other_runs(verdict: Verdict) -> str:
    if len(verdict.runs) == 1:
        return ""
    shown = next(index for index, run in enumerate(verdict.runs, 1) if run is verdict.lead)
    several_files = len({run.first.file for run in verdict.runs if run.first}) > 1

    def start(run: RunVerdict) -> str:
        if run.first is None:
            return ""
        return f" ({place(run.first, True)})" if several_files else f" (line {run.first.number})"

    last = [f"{run.cause or run.outcome}{start(run)}" for run in verdict.runs[-5:]]
    cut = ", because the last is cut off" if verdict.lead is not verdict.last else ""
    listed = "The last five" if len(verdict.runs) > 5 else "In order"
    return f"{len(verdict.runs)} runs; this is run {shown}{cut}. {listed}: {', '.join(last)}."


def ledger_sentence(ledger: Ledger) -> str:
    terms = [
        f"{TERMS[term]} {_gib(amount)} ({amount.basis})" for term, amount in ledger.terms if term != "outside_budget"
    ]
    return f"GiB per GPU: {', '.join(terms)}" if len(terms) > 1 else ""


def _gib(amount: Amount) -> str:
    if amount.bounds is None:
        return f"{amount.size / GIB:.2f}"
    return f"about {amount.size / GIB:.{0 if amount.size > 10 * GIB else 1}f}"


def place(line: Line, several_files: bool) -> str:
    name = line.file.rpartition("/")[2]
    if line.number is None:
        return name
    return f"{name}:{line.number}" if several_files else str(line.number)


def has_several_files(run: RunVerdict) -> bool:
    return len({line.file for finding in run.findings for line in finding.evidence}) > 1


def unchecked(run: RunVerdict) -> str:
    by_need: dict[str, list[str]] = {}
    for check in run.not_checked:
        by_need.setdefault(check.needs, []).append(check.id)
    return "; ".join(f"{', '.join(ids)} (needs {needs})" for needs, ids in by_need.items())
