"""Which GPUs vLLM was given."""

import re

from vdiag.facts.finding import Fix
from vdiag.facts.lines import Line, value_of
from vdiag.facts.machine import Gpu
from vdiag.facts.units import size_text
from vdiag.knowledge import gpus
from vdiag.rules.case import MIXED_GPUS, Case
from vdiag.rules.rule import Hit, Reading, Sign, rule

MIXED_NAMES = re.compile(r"in the system: ?(.{1,2000}?)\. Please")  # in NVML's order, which is nvidia-smi's
SELECTOR = "CUDA_VISIBLE_DEVICES"
CUDA_VARIABLES = "https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html"


def _cards(case: Case) -> list[Gpu]:
    """The machine's GPUs with their sizes, from nvidia-smi or else from vLLM's warning."""
    if any(gpu.memory_total for gpu in case.machine.gpus):
        return list(case.machine.gpus)
    warning = case.said(MIXED_GPUS)
    names = MIXED_NAMES.search(warning.message) if warning else None
    cards = list(case.machine.gpus)
    if not cards and warning and names:
        cards = [Gpu(index, name, warning.line) for index, name in enumerate(names[1].split(", "))]
    models = [gpus.identify(card.name) for card in cards]
    return [
        Gpu(card.index, card.name, card.line, model.smi_total if model else None)
        for card, model in zip(cards, models, strict=True)
    ]


def _has_total(gpu: Gpu, total: int) -> bool:
    """CUDA's total is nvidia-smi's less what the driver reserves, which is up to 3%, or 7% with ECC on."""
    return gpu.memory_total is not None and 0.92 * gpu.memory_total <= total <= 1.005 * gpu.memory_total


def _meant_and_used(case: Case) -> tuple[Gpu, Gpu, Line] | None:
    """The card that the user chose, the different one that CUDA gave, and the line that shows it."""
    selector = value_of(case.env(SELECTOR))
    if value_of(case.env("CUDA_DEVICE_ORDER")) == "PCI_BUS_ID" or not (case.run and case.run.outcome == "failed"):
        return None
    cards = _cards(case)
    wanted = (
        [part.strip() for part in selector.split(",")] if selector else [str(rank) for rank in range(case.world_size)]
    )
    meant = [card for card in cards if str(card.index) in wanted]
    if selector is None and case.environment_source is None and case.world_size == 1:
        # With no command to go by, nobody means the small card for a model that does not fit on it.
        meant = sorted(cards, key=lambda card: card.memory_total or 0)[-1:]
    others = [card for card in cards if card not in meant]
    if not meant or not others:
        return None
    total = case.memory.total
    if total and all(card.memory_total and not _has_total(card, total.value) for card in meant):
        # A card of unknown size is the only other that it can have been.
        fitting = [card for card in others if _has_total(card, total.value)] or [
            card for card in others if not card.memory_total
        ]
        used = next(iter(fitting), None)
        # On a larger card than the one meant, the failure would have happened anyway.
        if used and total.value < (meant[0].memory_total or 0):
            return meant[0], used, total.line
    named = case.run.settings.get("gpu_name") if case.run else None
    if (
        named
        and "capability" in named.line.text
        and not any(named.value.startswith(card.name.rstrip(".")) for card in meant)
    ):
        used = next((card for card in others if named.value.startswith(card.name.rstrip("."))), None)
        return (meant[0], used, named.line) if used else None
    return None


def _misjudged(case: Case) -> Hit | None:
    """vLLM asks NVML what the first card can do, while CUDA runs on the fastest. An older first card misleads it."""
    named = case.run.settings.get("gpu_name") if case.run and case.run.outcome == "failed" else None
    if (
        named is None
        or "Your " not in named.line.text
        or case.env("CUDA_DEVICE_ORDER")
        or case.env(SELECTOR)
        or case.world_size > 1
    ):
        return None
    cards, judged = _cards(case), gpus.capability_of(named.value)
    newer = [card for card in cards if judged and (gpus.capability_of(card.name) or judged) > judged]
    if not newer or cards[0].name != named.value:
        return None
    return Hit(named.line, f"{newer[0].index} {newer[0].name}", Sign("", confidence="likely"))


def _find_wrong_gpu(case: Case) -> Hit | None:
    found = _meant_and_used(case)
    if found is None:
        return _misjudged(case)
    fault = next((fault for fault in case.faults if fault.type and "total capac" in fault.message), None)
    return Hit(fault.record.line if fault else found[2], "", failure=fault)


def order_fix(case: Case, indices: str) -> Fix:
    return case.fix(
        "Make CUDA number the GPUs as nvidia-smi does, with CUDA_DEVICE_ORDER=PCI_BUS_ID",
        env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | ({} if case.env(SELECTOR) or indices == "0" else {SELECTOR: indices}),
        check=f'"Model loading took" appears, and nvidia-smi shows the memory in use on GPU {indices}',
    )


@rule(
    "device.wrong_gpu",
    "The model was loaded on the wrong GPU",
    about="By default CUDA numbers GPUs fastest first and nvidia-smi by bus address, so on a machine with different "
    "cards CUDA_VISIBLE_DEVICES can select another one than was meant. It is reported when the size or name of the "
    "card in the error is that of a card which was not chosen. vLLM's warning about mixed cards alone proves nothing.",
    remedy="Set CUDA_DEVICE_ORDER=PCI_BUS_ID. Swapping the index instead leaves vLLM choosing kernels for the other "
    "card.",
    find=_find_wrong_gpu,
    explains=[
        *("memory.weights_oom", "memory.profiling_oom", "memory.cudagraph_oom", "memory.gpu_occupied"),
        *("memory.kv_cache_too_small", "kernel.no_image", "kernel.unsupported_on_gpu"),
    ],
    settle="nvidia-smi, and the value of CUDA_VISIBLE_DEVICES.",
    references=[CUDA_VARIABLES],
)
def wrong_gpu(case: Case, hit: Hit) -> Reading | None:
    found = _meant_and_used(case)
    if found is None:
        index, _, newer = hit.text.partition(" ")
        environment = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", SELECTOR: index}
        return Reading(
            f"vLLM chose its dtype and kernels for the {value_of(case.seen('gpu_name'))}, which is first in "
            "nvidia-smi's "
            f"order. CUDA's own order puts the fastest card first, which here is probably the {newer}.",
            [case.fix(f"Choose the {newer} in both orders, with CUDA_DEVICE_ORDER=PCI_BUS_ID", env=environment)],
            [_cards(case)[0].line],
            title="vLLM took the wrong GPU's capabilities",
        )
    meant, used, _ = found
    selector, warning, total = case.env(SELECTOR), case.said(MIXED_GPUS), case.memory.total
    listed = MIXED_NAMES.search(warning.message) if warning else None
    full_names = listed[1].split(", ") if listed else []
    name = {
        card: next((full for full in full_names if full.startswith(card.name.rstrip("."))), card.name)
        for card in (meant, used)
    }
    chosen = f"{SELECTOR}={selector.value}" if selector else f"GPU {meant.index}, probably the one meant,"
    size = f" ({size_text(meant.memory_total)})" if meant.memory_total else ""
    got = f"has {size_text(total.value)}: that is" if total else "is"
    return Reading(
        f"{chosen} is the {name[meant]}{size} in nvidia-smi's order, but the card that failed {got} GPU {used.index}, "
        f"the {name[used]}. CUDA numbers GPUs in its own order.",
        [order_fix(case, selector.value if selector else str(meant.index))],
        [used.memory_line or used.line, meant.memory_line or meant.line, selector, warning.line if warning else None],
        "certain" if selector else "likely",
        ignore=[case.aside("Try lowering --gpu-memory-utilization", "vLLM's advice to lower --gpu-memory-utilization")],
    )


def _find_repeated_entry(case: Case) -> Hit | None:
    selector = case.env(SELECTOR)
    entries = selector.value.replace(" ", "").split(",") if selector else []
    return Hit(selector.line, "") if selector and case.faults and len(set(entries)) < len(entries) else None


@rule(
    "device.duplicate_gpu",
    "Two ranks were given the same GPU",
    about="NCCL refuses to run two ranks on one GPU. The cause is a repeated entry in CUDA_VISIBLE_DEVICES, MIG slices "
    "of one card, two containers or Ray nodes that share a GPU, or a launcher that shows every rank the same one.",
    remedy="Give each rank its own whole GPU in CUDA_VISIBLE_DEVICES.",
    signs=[
        Sign("Duplicate GPU detected", early=True),
        Sign("Multiple Ranks are using the same GPU", early=True),
        "--device-ids must not contain duplicates",
    ],
    find=_find_repeated_entry,
    explains=["distributed.nccl_error", "device.too_few_gpus", "device.not_visible"],
)
def duplicate_gpu(case: Case, hit: Hit) -> Reading:
    ranks = hit.find(r"rank (\d{1,5}) and rank (\d{1,5}) both on CUDA device (\w{1,20})")
    who = f"Ranks {ranks[1]} and {ranks[2]} both run on device {ranks[3]}." if ranks else "Two ranks run on one GPU."
    selector = case.env(SELECTOR)
    if selector and "MIG-" in selector.value:
        one = case.fix(
            "Use one MIG slice, with --tensor-parallel-size 1",
            set={"tensor_parallel_size": 1},
            cost="The model must fit in it",
        )
        return Reading(f"{who} NCCL cannot join MIG slices.", [one], [selector])
    indices = ",".join(map(str, range(max(case.world_size, 2))))
    return Reading(
        f"{who} NCCL needs a different GPU for each.",
        [
            case.fix(f"Name {max(case.world_size, 2)} different GPUs in {SELECTOR}", env={SELECTOR: indices}),
            Fix("Under Ray or in several containers, give each node its own GPUs, and count none twice in --num-gpus"),
        ],
        [selector],
    )


def selector_fixes(case: Case, selector: str) -> list[Fix | None]:
    if "MIG-" in selector:
        return [
            case.fix(
                f"Expose the one MIG slice through the container runtime, and set {SELECTOR}=0",
                env={SELECTOR: "0"},
                check="nvidia-smi -L lists only that slice",
            ),
        ]
    parts = [part.strip(" '\"[]") for part in re.split(r"[,; ]", selector) if part.strip(" '\"[]")]
    known = {
        part: str(gpu.index) for part in parts for gpu in case.machine.gpus if gpu.uuid and gpu.uuid.startswith(part)
    }
    indices = [part if part.isdigit() else known.get(part) for part in parts]
    if not indices or None in indices:
        lookup = " Look the numbers up with nvidia-smi -L." if "GPU-" in selector else ""
        indices = [str(rank) for rank in range(case.world_size)]
    else:
        lookup = ""
    environment = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", SELECTOR: ",".join(map(str, indices))}
    return [
        case.fix(
            f"Give {SELECTOR} as nvidia-smi's indices, with CUDA_DEVICE_ORDER=PCI_BUS_ID.{lookup}".rstrip("."),
            env=environment,
        )
    ]


@rule(
    "device.bad_selector",
    "vLLM cannot read CUDA_VISIBLE_DEVICES",
    about="CUDA takes UUIDs there, but vLLM up to 0.23.0 reads every entry as an integer, and later releases resolve "
    "full UUIDs only. Stray quotes, spaces and words such as `all` fail the same way.",
    remedy="Use plain indices, with CUDA_DEVICE_ORDER=PCI_BUS_ID so that they are nvidia-smi's.",
    signs=[
        Sign("invalid literal for int() with base 10: ", r"base 10: ['\"]{1,2}(?:GPU|MIG)-"),
        Sign("invalid literal for int() with base 10: ", weight="generic"),
        Sign("NVMLError_NotFound", confidence="likely"),
        "Non-integer device ID",
        "Inconsistent GPU visibility env vars",
        "--device-ids must not mix",
    ],
    settle="The value of CUDA_VISIBLE_DEVICES, and nvidia-smi -L.",
    references=[CUDA_VARIABLES],
)
def bad_selector(case: Case, hit: Hit) -> Reading | None:
    selector = case.env(SELECTOR)
    in_lookup = hit.in_frames(r"device_id_to_physical|device_control_id|nvmlDeviceGetHandleBy(?:UUID|Index)")
    if hit.sign.weight == "generic" and not in_lookup:
        return None
    if "NVMLError" in hit.sign.literal and not (in_lookup or selector or not (hit.failure and hit.failure.frames)):
        return None
    value = selector.value if selector else hit.group(r"base 10: '([^']{0,200})'") or ""
    shown = f" ({value})" if value else ""
    return Reading(
        f"vLLM could not turn the entries of {SELECTOR}{shown} into GPU numbers.",
        selector_fixes(case, value),
        [selector],
    )


def fewer_gpus_fixes(case: Case, wanted: int | None, present: int | None) -> list[Fix | None]:
    selector, installed = case.env(SELECTOR), len(case.machine.gpus)
    show = None
    if wanted and selector and (installed >= wanted or not installed) and selector.value.count(",") + 1 < wanted:
        chosen = [part for part in selector.value.split(",") if part.isdigit()]
        indices = [*chosen, *(str(index) for index in range(2 * wanted) if str(index) not in chosen)][:wanted]
        summary = f"Name {wanted} GPUs in {SELECTOR}" + ("" if installed else ", if the machine has that many")
        show = case.fix(summary, env={SELECTOR: ",".join(indices)})
    fewer = None
    if present:
        sizes = case.situation.valid_tp_sizes() or (1, 2, 4, 8, 16)
        size = max(size for size in (1, *sizes) if size <= present)
        changes = {"tensor_parallel_size": size} | {
            name: 1 for name in ("pipeline_parallel_size", "data_parallel_size") if (case.count(name) or 1) > 1
        }
        fewer = case.fix(
            f"Use the GPUs that there are, with --tensor-parallel-size {size}",
            set=changes,
            cost="The model must fit on them",
        )
    return [
        show,
        fewer,
        Fix(
            f"Or give it more GPUs: check {SELECTOR}, docker's --gpus or the pod's nvidia.com/gpu against "
            "--tensor-parallel-size",
            "nvidia-smi -L",
        ),
    ]


@rule(
    "device.too_few_gpus",
    "The launch needs more GPUs than it can see",
    about="Tensor, pipeline and data parallelism multiply, and each rank needs a GPU that the process can see.",
    remedy="Lower --tensor-parallel-size, or expose more GPUs. Several nodes need --nnodes or a Ray cluster.",
    signs=[
        "is larger than the number of available GPUs",
        Sign("exceeds the total number of available", r"The number of required \w{1,9} exceeds", early=True),
        Sign("than max local gpu count"),
        Sign("exceeds available GPUs"),
        Sign("Tensor parallel size", r"cannot be larger than the number of available GPUs"),
        "invalid device ordinal",
        Sign("Insufficient nvidia.com/gpu", early=True),
        Sign("Insufficient amd.com/gpu", early=True),
        Sign("NVMLError_InvalidArgument", confidence="likely"),
        Sign("AssertionError: Invalid device id", confidence="likely"),
        Sign("is out of bounds for", r"out of bounds for \d{1,3} devices"),
        Sign("DP adjusted local rank", "out of bounds"),
        Sign("local_world_size", "must be less than or equal to the number of visible devices"),
        Sign("--device-ids", r"is out of range|devices, but DP rank"),
        Sign("local range: [", r"Error (?:setting|computing)"),
        Sign("device >= 0 && device < num_gpus", confidence="likely"),
        Sign("IndexError: list index out of range", weight="generic"),
        Sign("required for multi-node inference", confidence="likely"),
    ],
    settle="nvidia-smi -L, in the same container.",
)
def too_few_gpus(case: Case, hit: Hit) -> Reading | None:
    if hit.sign.weight == "generic" and not hit.in_frames("device_id_to_physical"):
        return None
    if "Insufficient " in hit.sign.literal:
        nodes = Fix(
            "Ask for fewer GPUs in the pod's limits, free some, or check that the device plugin lists them",
            "kubectl describe nodes | grep -E '^Name:|/gpu'",
        )
        return Reading("No node has as many free GPUs as the pod asks for, so it was never started.", [nodes])
    if "placement group" in hit.text and hit.failure is None:
        return None  # only a warning: Ray goes on to wait for the GPUs
    wanted = hit.number(
        r"[Ww]orld[_ ]size \((\d{1,5})\)|Required number of devices: (\d{1,5})|[Tt]ensor parallel size \((\d{1,5})\)"
    )
    present = hit.number(
        r"available GPUs \((\d{1,5})\)|Total number of devices: (\d{1,5})|gpu count \((\d{1,5})\)"
        r"|visible devices \((\d{1,5})\)|for (\d{1,5}) devices"
    )
    wanted = wanted or case.world_size * (case.count("data_parallel_size") or 1)
    selector = case.env(SELECTOR)
    if present is None:
        present = len(selector.value.split(",")) if selector else len(case.machine.gpus) or None
    if present == 0:
        return None
    if "DP adjusted" in hit.text:
        present = present or hit.number(r"local rank (\d{1,4})")
        replicas = max((present or 1) // case.world_size, 1)
        fewer = case.fix(f"Lower --data-parallel-size to {replicas}", set={"data_parallel_size": replicas})
        return Reading(
            "Each data-parallel rank needs GPUs of its own, and this node shows too few.",
            [
                fewer,
                Fix(
                    "Or give this node more GPUs, or spread the ranks with --data-parallel-size-local", "nvidia-smi -L"
                ),
            ],
            [case.seen("data_parallel_size"), selector],
        )
    needs = f"It needs {wanted} GPUs" if wanted > 1 else "A rank asked for a GPU that does not exist"
    sees = f", and can see {present or 'fewer'}" if wanted > 1 else ""
    return Reading(
        f"{needs}{sees}.",
        fewer_gpus_fixes(case, wanted, present),
        [case.seen("tensor_parallel_size"), selector],
    )


@rule(
    "device.cuda_forked",
    "A worker process could not be started from this script",
    about="CUDA cannot be used in a process that was forked after CUDA was initialised. vLLM then needs the spawn "
    "method, which imports the main script again, so that script needs a `__main__` guard.",
    remedy='Set VLLM_WORKER_MULTIPROC_METHOD=spawn, and put the script\'s work under if __name__ == "__main__":.',
    signs=[
        "Cannot re-initialize CUDA in forked subprocess",
        "Cannot re-initialize XPU in forked subprocess",
        "An attempt has been made to start a new process before",
        "current process has finished its bootstrapping phase",
        'The "freeze_support()" line can be omitted',
        "daemonic processes are not allowed to have children",
        Sign("CUDA error: initialization error", confidence="likely"),
        Sign("CUDA driver initialization failed", confidence="likely", weight="generic"),
    ],
    settle="Whether the script, or a library that it imports, touches CUDA before it creates the engine.",
    references=["https://docs.vllm.ai/en/latest/usage/troubleshooting.html#python-multiprocessing"],
)
def cuda_forked(case: Case, hit: Hit) -> Reading | None:
    if hit.sign.weight == "generic" and not hit.in_frames("multiprocessing/process.py"):
        return None
    guard = Fix(
        "Create the engine under a __main__ guard",
        'if __name__ == "__main__":\n    main()  # creates the LLM',
        "python",
    )
    if "daemonic" in hit.text:
        inline = case.fix(
            "Run the engine in that process", env={"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}, cost="One GPU only"
        )
        return Reading(
            "vLLM was created in a daemon process, such as a Pool's worker, which may not start the engine's "
            "processes.",
            [inline],
        )
    if hit.find(r"new process before|bootstrapping|freeze_support"):
        return Reading(
            "Each worker imports the main script again, and the script creates the engine at import.", [guard]
        )
    spawn = case.fix(
        "Start the workers with VLLM_WORKER_MULTIPROC_METHOD=spawn", env={"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
    )
    return Reading(
        "CUDA was initialised before vLLM forked its workers, and a forked process cannot use it.", [spawn, guard]
    )
