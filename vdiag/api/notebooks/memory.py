"""Where did the GPU memory go, and what fits?"""

from vdiag.api.notebooks import Notebook, Request
from vdiag.api.plan import question, with_goal
from vdiag.memory.answer import Question
from vdiag.views import plan_sections


def load(request: Request) -> Question:
    options = request.options
    asked = question(
        options["model"] or None,
        str(options["gpu"]) or None,
        flags=options["flags"],
        from_log=request.inputs or None,
        vllm_version=str(options["vllm_version"]) or None,
        anonymize=request.anonymize,
    )
    return with_goal(asked, options["context"] or None, options["users"] or None)


NOTEBOOK = Notebook(
    load=load,
    sections={
        "verdict": plan_sections.verdict_section,
        "ledger": plan_sections.ledger_section,
        "levers": plan_sections.levers_section,
        "what_if": plan_sections.what_if_section,
        "goal": plan_sections.goal_section,
    },
    example=("small-kv-cache.log",),
    options={"model": "", "gpu": "", "flags": "", "vllm_version": "", "context": "", "users": 0},
    instead_of_inputs=("model",),
)
