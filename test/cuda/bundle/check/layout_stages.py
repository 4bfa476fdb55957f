"""The stages that hold layouts against one device."""

from collections.abc import Sequence

from check.context import Command, Context, in_parallel
from check.jobs import Run, case_keys, model_keys, plan_command, text_of, train
from check.mpi import launcher, launcher_environment
from check.plans import EVERY_AXIS, LAYOUTS, PRECISIONS, WIDE_LAYOUTS, WIDE_MODELS
from check.processes import json_lines
from check.report import Verdict

CURVE_TOLERANCES = {"float32": 1e-4, "bf16": 0.02, "fp16": 0.02}
# The first two losses are ln 2 whatever the model, as the rate starts at zero.
FEWEST_STEPS = 3
WIDE_JOB_BYTES = 32 << 30


def difference(first: Run, second: Run) -> str:
    """Where two runs first differ, as far as both have come."""
    for ours, theirs in zip(first.metrics, second.metrics, strict=False):
        for key in ours.keys() - {"step_seconds"}:
            if ours[key] != theirs[key]:
                return f"{key} of step {ours['step']} is {theirs[key]}, not {ours[key]}"
    digests = {run.summary["state_digest"] for run in (first, second) if run.summary}
    return "the final states differ" if len(digests) > 1 else ""


def check_same(context: Context, first: Run, second: Run) -> None:
    """A run that did not end is on record already, but its steps still tell something."""
    if found := difference(first, second):
        context.check(second.name, False, f"it lacks the bits of {first.name}: {found}")
    elif first.finished.is_ok and second.finished.is_ok:
        text = f"it has the bits of {first.name}, over {second.summary['transport']}"
        context.check(second.name, len(first.metrics) == len(second.metrics) > 0, text)
    elif steps := min(len(first.metrics), len(second.metrics)):
        context.note(second.name, f"the metrics of {steps} step(s) equal those of {first.name}")


def check_curve(context: Context, run: Run, tolerance: float) -> None:
    if run.finished.is_ok:
        expected = json_lines(text_of(context.settings.bundle / "cases/llama_dpo.expected.jsonl"))
        gaps = [abs(a["loss"] - b["loss"]) for a, b in zip(run.metrics, expected, strict=False)]
        text = f"within {max(gaps):.2g} of PyTorch's curve, on {run.summary['device']}"
        context.check(run.name, all(gap <= tolerance for gap in gaps), text)


def loading_for(context: Context) -> dict[str, str]:
    """Ranks that have a GPU each talk through NCCL, which needs every kernel loaded first."""
    return {"CUDA_MODULE_LOADING": "EAGER"} if context.device().get("count", 1) > 1 else {}


def small_jobs(context: Context, precision: str) -> dict[str, Command]:
    """One device comes first."""
    bundle = context.settings.bundle
    jobs = {layout: plan_command(context, f"{precision}-{layout}") for layout in LAYOUTS}
    if precision != "float32":
        jobs["reference-kernels"] = ["env", "LOCKSTEP_CUDA_KERNELS=reference", *jobs["one"]]
    manual = f"{EVERY_AXIS} --sharding stage1 {PRECISIONS[precision]}".split()
    jobs["manual"] = [bundle / "bin/train_manually", bundle / "cases/llama_dpo.json", *manual]
    return {f"{precision}-{name}": command for name, command in jobs.items()}


def layouts(context: Context) -> None:
    is_small = context.settings.is_small
    keys = case_keys(context, FEWEST_STEPS if is_small else 12)
    loading = loading_for(context)

    def run_all(jobs: dict[str, Command]) -> Sequence[Run]:
        def run(name: str) -> Run:
            return train(context, name, [*jobs[name], *keys], 120 if is_small else 30, loading)

        return in_parallel(run, jobs, len(jobs))

    for precision in ["bf16"] if is_small else PRECISIONS:
        one, *others = run_all(small_jobs(context, precision))
        check_curve(context, one, CURVE_TOLERANCES[precision])
        for other in others:
            check_same(context, one, other)
    (fast,) = run_all({"fast-data": plan_command(context, "fast-data")})
    check_curve(context, fast, CURVE_TOLERANCES["float32"])


def wide(context: Context) -> None:
    model = WIDE_MODELS[context.settings.is_small]
    keys = [*model_keys(context, model, "dpo", is_ragged=True), "--max_steps", model.steps]

    def run(layout: str) -> Run:
        command = [*plan_command(context, f"{model.name}-{layout}"), *keys]
        return train(context, layout, command, 120, loading_for(context))

    at_once = max(context.device().get("memory_bytes", 0) // WIDE_JOB_BYTES, 1)
    one, *others = in_parallel(run, WIDE_LAYOUTS, at_once)
    for other in others:
        check_same(context, one, other)


def nccl(context: Context) -> None:
    """NCCL takes processes with different NCCL_HOSTIDs for hosts, and joins them by sockets."""
    bundle = context.settings.bundle
    if not (bundle / "mpi/mpirun").exists():
        context.record("nccl", Verdict.SKIPPED, "the bundle was made without Open MPI 4")
        return
    keys = case_keys(context, FEWEST_STEPS)
    transport = "nccl"
    if context.device().get("name") == "emulated":
        context.note("nccl", "the emulator's NCCL joins only threads, so these ran on the CPU")
        keys, transport = [*keys, "--device", "cpu"], "mpi"
    environment = {
        **launcher_environment(bundle),
        "CUDA_MODULE_LOADING": "EAGER",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_DEBUG": "WARN",
    }
    own_host = ["sh", "-c", 'NCCL_HOSTID=rank-$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]

    def run(layout: str) -> Run:
        ranks = int(LAYOUTS[layout].split()[1])
        start = [*launcher(bundle, ranks), *own_host] if ranks > 1 else []
        command = [*start, *plan_command(context, f"bf16-{layout}"), *keys]
        # Launchers that share a temporary folder remove it under each other.
        own_files = {"OMPI_MCA_orte_tmpdir_base": str(context.folder / f"{layout}-mpi")}
        return train(context, layout, command, 60, environment | own_files)

    one, *others = in_parallel(run, ["one", "tensor", "zero-bubble", "sharded"], 4)
    for other in others:
        check_same(context, one, other)
        if other.summary and other.summary["transport"] != transport:
            context.check(other.name, False, f"it did not use {transport}")
