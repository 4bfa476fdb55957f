"""The stages that run under NVIDIA's tools."""

import re

from check.context import Command, Context, in_parallel
from check.jobs import model_keys, plan_command
from check.plans import SPEED_MODELS

SANITIZERS = ["memcheck", "racecheck", "synccheck"]
FOUND_ERRORS = 9
PROFILED_CASES = [
    "linear/down",
    "linear_weight_grad/up",
    "attention",
    "attention_key_value_grad",
    "head_statistics",
]


def sanitizer(context: Context) -> None:
    """In the benchmark each tensor has its own bounds. A job's step adds the light kernels."""
    if (tool := context.find_tool("compute-sanitizer")) is None:
        return
    model = SPEED_MODELS[True]
    job = [*plan_command(context, f"{model.name}-dpo-exact"), *model_keys(context, model, "dpo")]
    job += ["--device", "cuda", "--max_steps", 1]
    kernels: Command = [context.settings.benchmark, "check", "models=small", "multiprocessors=1"]
    commands = {(check, "kernels"): kernels for check in SANITIZERS}
    commands |= {(check, "job"): [*job, "--output_dir", check] for check in SANITIZERS}

    def run(key: tuple[str, str]) -> None:
        name = " on ".join(key)
        options: Command = ["--tool", key[0], "--error-exitcode", FOUND_ERRORS, "--print-limit", 20]
        finished = context.run(name, [tool, *options, *commands[key]])
        summary = re.search(r"\w+ SUMMARY: .*", finished.output)
        if context.require(name, finished):
            context.check(name, summary is not None, summary[0] if summary else "it has no summary")

    in_parallel(run, commands, len(commands))


def ncu(context: Context) -> None:
    """It leaves the GPU's clocks alone, as others may share the machine."""
    if (tool := context.find_tool("ncu")) is None:
        return
    settings = context.settings
    options = ["--clock-control", "none", "--set", "full", "--launch-count", "3"]
    options += ["--page", "details", "--print-details", "all"]
    for case in [settings.cases] if settings.cases else PROFILED_CASES:
        words = [f"cases={case}"]
        if not settings.cases:
            words += [f"kernel={case.split('/')[0]}", "models=1b"]
        words += ["models=small"] if settings.is_small else []
        command: Command = [tool, *options, settings.benchmark, "launch", *words]
        finished = context.run(case, command, limit=30)
        context.report.append("profiles.txt", f"=== ncu: {case}\n{finished.output}")
        if context.require(case, finished):
            context.check(case, "Duration" in finished.output, "see profiles.txt")
