#!/usr/bin/env python3
"""check_events.py OUTPUT_DIR: TensorBoard's reader must find exactly what metrics.jsonl has."""

import json
import sys
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def main():
    folder = Path(sys.argv[1])
    expected = {}
    for line in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()):
        for key, value in line.items():
            if key != "step" and type(value) in (int, float):
                is_evaluation = key.startswith(("eval_", "test_"))
                tag = key.replace("_", "/", 1) if is_evaluation else f"train/{key}"
                expected.setdefault(tag, []).append((line["step"], float(np.float32(value))))
    events = EventAccumulator(str(folder / "runs")).Reload()
    found = {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }
    if not found or found != expected:
        sys.exit(f"TensorBoard reads {found}\nbut the metrics are {expected}")
    print(f"{sum(map(len, found.values()))} values under {len(found)} tags agree.")


if __name__ == "__main__":
    main()
