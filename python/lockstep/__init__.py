"""Trains language models, with the same bits on every layout.

Each function runs the command of its name. A job is a file or a dict, and keyword arguments
override its keys:

    run = lockstep.train("job.yaml", tensor_parallel_degree=2)
    print(run.folder, run.metrics[-1]["loss"])
"""

from lockstep._errors import Error, Failure, Refusal
from lockstep._results import Prepared, Run, Verdict
from lockstep._verbs import (
    Job,
    compare,
    compile,
    generate,
    inspect,
    merge,
    parity,
    plan,
    prepare,
    run,
    score,
    train,
)

__all__ = [
    "Error",
    "Failure",
    "Job",
    "Prepared",
    "Refusal",
    "Run",
    "Verdict",
    "compare",
    "compile",
    "generate",
    "inspect",
    "merge",
    "parity",
    "plan",
    "prepare",
    "run",
    "score",
    "train",
]
