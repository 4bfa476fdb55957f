"""The stages that time whole steps, ours and PyTorch's."""

import importlib.util
import json
import math
import re
import statistics
import sys
import zipfile
from dataclasses import asdict
from typing import Any

from check.context import Context, in_parallel
from check.jobs import model_keys, plan_command, train
from check.plans import NUMERICS, SPEED_MODELS, TASKS
from check.processes import Finished, json_lines
from check.report import Verdict

# Dense bf16 TFLOP/s, from NVIDIA's data sheets. The first that matches counts.
PEAKS = {"H100.*PCIe": 756, "H[12]00.*NVL": 835, "H[12]00": 989, "A100": 312}
WARM_UP_STEPS = 2
ATTENTIONS = ["flash", "cudnn"]
ROOMY_GPU_BYTES = 70 << 30


def share_of_peak(context: Context, seconds: float) -> float | None:
    name = context.device().get("name", "")
    known = (peak for pattern, peak in PEAKS.items() if re.search(pattern, name))
    peak = context.settings.peak or next(known, None)
    flops = SPEED_MODELS[context.settings.is_small].step_flops()
    return flops / seconds / (peak * 1e12) if peak else None


def record_steps(context: Context, task: str, setting: str, steps: list[dict[str, Any]]) -> None:
    model = SPEED_MODELS[context.settings.is_small]
    name = f"{task}, {setting}"
    times = [step["step_seconds"] for step in steps[WARM_UP_STEPS:]]
    if not all(math.isfinite(step["loss"]) for step in steps):
        context.check(name, False, "a loss is not finite")
    elif times:
        seconds = statistics.median(times)
        text = f"{seconds:.4f} s a step ({min(times):.4f} to {max(times):.4f})"
        text += f", {model.rows * model.tokens / seconds:.0f} positions/s"
        if task == "pretrain" and (share := share_of_peak(context, seconds)):
            text += f", {share:.1%} of the peak"
        context.note(name, text, task=task, setting=setting, seconds=seconds, steps=steps)


def timings(context: Context, stage: str, task: str) -> dict[str, float]:
    """The seconds of a step, by setting."""
    return {
        result.figures["setting"]: result.figures["seconds"]
        for result in context.report.results
        if result.stage == stage and result.figures.get("task") == task
    }


def speed(context: Context) -> None:
    model = SPEED_MODELS[context.settings.is_small]
    for task in TASKS:
        keys = [*model_keys(context, model, task), "--max_steps", model.steps]
        for numerics in NUMERICS:
            plan = f"{model.name}-{task}-{numerics}"
            command = [*plan_command(context, plan), *keys]
            run = train(context, plan, command, 45, last_step=model.steps)
            record_steps(context, task, numerics, run.metrics)
        ours = timings(context, "speed", task)
        if len(ours) == len(NUMERICS):
            ratio = ours["exact"] / ours["fast"]
            context.note(f"RATIO {task}, exact/fast", f"{ratio:.3f}× the time; the goal is 1.1×")


def sampling(context: Context) -> None:
    """No token stops a reply, so each step decodes the same number."""
    model = SPEED_MODELS[context.settings.is_small]
    plan = f"{model.name}-grpo"
    reward = f"{context.settings.bundle / 'cases/rewards.py'}:mean_id"
    keys = [*model_keys(context, model, "grpo"), "--reward_funcs", reward, "--max_steps", 3]
    environment = {"LOCKSTEP_PYTHON": sys.executable}
    run = train(context, plan, [*plan_command(context, plan), *keys], 60, environment)
    if run.finished.is_ok:
        gap = max(step["sampler_gap"] for step in run.metrics)
        context.check("sampler_gap", gap == 0, f"{gap}")
        decoding_steps = sum(step["completion_length"] for step in run.metrics)
        each = run.summary["sampling_runtime"] / decoding_steps
        context.note("decoding", f"{1000 * each:.2f} ms for a token of 16 replies", seconds=each)
        seconds = run.metrics[-1]["step_seconds"]
        context.note("grpo", f"{seconds:.3f} s a step", seconds=seconds)


def profiles(context: Context) -> None:
    """A profile waits for each kernel, so its steps are not the ones that are timed."""
    model = SPEED_MODELS[context.settings.is_small]
    keys = {task: model_keys(context, model, task) for task in TASKS}
    for numerics in NUMERICS:
        for task in TASKS:
            plan = f"{model.name}-{task}-{numerics}"
            # Without stdbuf the table would still be in a buffer when the job is ended.
            command = ["stdbuf", "-oL", *plan_command(context, plan), *keys[task]]
            command += ["--profile", "true", "--max_steps", 2]
            run = train(context, plan, command, 45, last_file="trace.json")
            if run.finished.is_ok:
                context.report.append("profiles.txt", f"=== {plan}\n{run.finished.output}")
                traces = context.report.folder / "traces.zip"
                with zipfile.ZipFile(traces, "a", zipfile.ZIP_DEFLATED) as archive:
                    archive.write(run.folder / "trace.json", f"{plan}.json")
                context.check(plan, "by op" in run.finished.output, "see profiles.txt")


def has_pytorch(context: Context) -> bool:
    if importlib.util.find_spec("torch") is None:
        context.record("pytorch", Verdict.SKIPPED, f"{sys.executable} has no PyTorch")
        return False
    return True


def run_peer(context: Context, mode: str, settings: list[str], limit: float) -> Finished:
    model = SPEED_MODELS[context.settings.is_small]
    is_roomy = context.device().get("memory_bytes", 0) >= ROOMY_GPU_BYTES
    command = [sys.executable, "-m", "peer.steps", json.dumps(asdict(model)), mode, *settings]
    command += ["--sequences", "4" if is_roomy else "2"]
    command += ["--allow-cpu"] if context.settings.is_small else []
    cache = context.settings.work / "torch-cache"
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache / "triton")}
    return context.run(" ".join([mode, *settings]), command, environment, limit, is_ours=False)


def compile_peer(context: Context) -> None:
    """Nothing fails here: the stage `pytorch` compiles what is still missing."""

    def fill_cache(attention: str) -> None:
        finished = run_peer(context, "cache", [f"{task}/{attention}" for task in TASKS], math.inf)
        done = [line["task"] for line in json_lines(finished.output) if "steps" in line]
        text = f"compiled for {' and '.join(done) or 'no task'} in {finished.seconds:.0f} s"
        context.note(attention, text if finished.is_ok else f"{text}; {finished.trouble}")

    if has_pytorch(context):
        in_parallel(fill_cache, ATTENTIONS, len(ATTENTIONS))


def time_peer(context: Context, mode: str, settings: list[str], limit: float) -> None:
    finished = run_peer(context, mode, settings, limit)
    for line in json_lines(finished.output):
        setting = f"{mode} {line['attention']}"
        if "error" in line:
            context.record(f"{line['task']}, {setting}", Verdict.SKIPPED, line["error"])
        else:
            record_steps(context, line["task"], setting, line["steps"])
    if not finished.is_ok:
        context.record(mode, Verdict.SKIPPED, finished.trouble)


def record_ratio(context: Context, task: str, goal: str) -> None:
    theirs = timings(context, "pytorch", task)
    exact = timings(context, "speed", task).get("exact")
    if not theirs:
        context.check(task, False, "PyTorch ran in no setting")
    elif exact is not None:
        best = min(theirs, key=lambda setting: theirs[setting])
        text = f"{theirs[best] / exact:.3f}× the speed of {best}"
        if not any(setting.startswith("compiled") for setting in theirs):
            text += " (compiling failed)"
        if task == "pretrain" and (share := share_of_peak(context, exact)):
            text += f", at {share:.1%} of the peak"
        context.note(f"RATIO {task}, exact/PyTorch", f"{text}; the goal is {goal}")


def pytorch(context: Context) -> None:
    if not has_pytorch(context):
        return
    settings = [f"{task}/{attention}" for attention in ATTENTIONS for task in TASKS]
    time_peer(context, "eager", settings, 60)
    faster = []
    for task in TASKS:
        eager = timings(context, "pytorch", task)
        attention = min(ATTENTIONS, key=lambda name: eager.get(f"eager {name}", math.inf))
        faster.append(f"{task}/{attention}")
    time_peer(context, "compiled", faster, math.inf)
    record_ratio(context, "pretrain", "1.0× and 45%")
    record_ratio(context, "dpo", "1.5×")
