"""The runner of the GPU check, on stages that need no GPU."""

import contextlib
import io
import json
import os
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

from check.context import Context, Manner, Settings, Stage
from check.jobs import Run, train
from check.kernel_stages import time_cases
from check.layout_stages import check_same
from check.libraries import PLACES, find_libraries, loader_path
from check.main import STAGES
from check.processes import Finished, json_lines
from check.report import Report
from check.schedule import allowance, choose_stages, run_stages
from check.sources import digest_of
from check.speed_stages import record_ratio, record_steps
from rehearse import is_alive


def stage(name, work=None, seconds=100, manner=Manner.TIMED):
    return Stage(name, seconds, manner, work, "")


class RunnerTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.enterContext(contextlib.redirect_stdout(io.StringIO()))
        self.settings = Settings(self.folder, self.folder / "work", self.folder / "benchmark")
        self.report = Report(self.folder / "results", ["a", "b", "c"])

    def context(self, name="a"):
        return Context(name, self.settings, self.report, 100)

    def write(self, name, text=""):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name

    def verdicts(self):
        results = json_lines((self.folder / "results/results.jsonl").read_text())
        return [(result["stage"], result["verdict"]) for result in results]

    def test_a_hang_and_an_exception_do_not_stop_later_stages(self):
        def hang(context):
            context.require("hang", context.run("hang", ["sleep", 1000]))

        def look_back(context):
            # The earlier results are on disk by now.
            context.check("earlier", len(self.verdicts()) == 2, "")

        stages = [stage("a", hang), stage("b", lambda _: 1 / 0), stage("c", look_back)]
        run_stages(stages, self.settings, self.report, 1000, {"a": 0.1})
        self.assertEqual(self.verdicts(), [("a", "CUT OFF"), ("b", "FAILED"), ("c", "ok")])
        self.assertIn("2 failed or cut off", (self.folder / "results/summary.txt").read_text())

    def test_children_die_although_they_have_groups_of_their_own(self):
        context = self.context()
        log = context.folder / "parent.log"
        script = 'set -m; trap "" TERM; sleep 1000 & echo $!; wait'
        finished = context.run("parent", ["bash", "-c", script], has_enough=lambda: log.read_text())
        while is_alive(int(finished.output)) and context.has_time():
            time.sleep(0.01)
        self.assertFalse(is_alive(int(finished.output)))

    def test_a_timed_stage_waits_for_the_background(self):
        def slow(context):
            context.check("slow", context.run("slow", ["sleep", 0.1]).is_ok, "")

        stages = [stage("a", slow, manner=Manner.BACKGROUND), stage("b", lambda c: c.note("", ""))]
        run_stages(stages, self.settings, self.report, 1000, {})
        self.assertEqual(self.verdicts(), [("a", "ok"), ("b", "note")])

    def test_the_last_stage_keeps_its_share_if_all_others_hang(self):
        left = 570
        for index, one in enumerate(STAGES):
            own = allowance(STAGES[index:], left, {})
            self.assertGreaterEqual(own, one.seconds - 1e-6, one.name)
            left -= 0 if one.manner == Manner.BACKGROUND else own
        self.assertAlmostEqual(left, 0)
        self.assertEqual(allowance([stage("a", seconds=10)], 570, {}), 30)
        self.assertEqual(allowance([stage("a"), stage("b")], 100, {"b": 70}), 30)

    def test_stages_are_chosen_by_name(self):
        def names(wanted, unwanted):
            return [one.name for one in choose_stages([*map(stage, "abc")], wanted, unwanted)]

        self.assertEqual(names("c,a", ""), ["c", "a"])
        self.assertEqual(names("", "b"), ["a", "c"])
        self.assertRaisesRegex(ValueError, "'d'. Choose from a, b, c", names, "", "d")
        self.assertRaisesRegex(ValueError, "every stage", names, "a", "a")

    def test_libraries_come_from_wheels_or_the_system_in_their_own_version(self):
        wheel = self.write("site/nvidia/cu13/lib/libfirst.so.13")
        self.write("site/nvidia/second/lib/libsecond.so.1")
        first = self.write("toolkit/lib64/libfirst.so.13")
        second = self.write("toolkit/lib64/libsecond.so.2")
        names = ["libfirst.so.13", "libsecond.so.2", "libthird.so.3"]
        self.enterContext(mock.patch.object(sys, "path", [str(self.folder / "site")]))
        self.enterContext(mock.patch.dict(os.environ, CUDA_HOME=str(self.folder / "toolkit")))
        found = find_libraries(names, PLACES)
        self.assertEqual([*found.values()], [wheel, second, None])
        self.assertEqual([*find_libraries(names, ["system"]).values()], [first, second, None])
        links = Path(loader_path(self.folder, found, self.folder / "links").split(":")[1])
        self.assertEqual(sorted(link.resolve() for link in links.iterdir()), [wheel, second])

    def test_a_job_is_ended_at_its_last_step_and_its_warnings_count(self):
        script = (
            'echo "warning: a kernel gave way"; mkdir job; echo {} > job/metrics.jsonl; sleep 1000'
        )
        run = train(self.context(), "job", ["sh", "-c", script], 100, last_step=1)
        self.assertTrue(run.finished.is_ok)
        self.assertEqual(self.verdicts(), [("a", "FAILED")])

    def test_runs_differ_by_a_last_bit_or_by_their_digest(self):
        def run(name, loss, digest):
            line = {"step": 1, "loss": loss, "step_seconds": len(name)}
            self.write(f"{name}/metrics.jsonl", json.dumps(line))
            self.write(
                f"{name}/summary.json", json.dumps({"state_digest": digest, "transport": ""})
            )
            return Run(name, self.folder / name, Finished(0, "", 0))

        for other in (run("same", 1.0, "x"), run("loss", 1 + 2**-52, "x"), run("state", 1.0, "y")):
            check_same(self.context(), run("one", 1.0, "x"), other)
        self.assertEqual(self.verdicts(), [("a", "ok"), ("a", "FAILED"), ("a", "FAILED")])

    def test_a_wrong_kernel_gets_no_speed_and_a_crash_counts(self):
        lines = [{"name": "wrong", "fault": "it differs"}, {"name": "right", "fault": ""}]
        script = "".join(f"echo '{json.dumps(line)}'\n" for line in lines)
        self.write("benchmark", f"#!/bin/sh\n{script}echo CUDA failed; exit 1").chmod(0o755)
        self.assertEqual(time_cases(self.context(), "kernel", limit=100), lines[1:])
        self.assertEqual(self.verdicts(), [("a", "FAILED"), ("a", "FAILED")])

    def test_the_ratio_is_against_the_best_setting_after_the_warm_up(self):
        self.settings.device = {"name": "NVIDIA H100 80GB HBM3"}
        for name, setting, seconds in [
            ("speed", "exact", 0.5),
            ("pytorch", "eager flash", 0.9),
            ("pytorch", "compiled flash", 0.6),
        ]:
            steps = [{"loss": 1, "step_seconds": each} for each in (9, 9, seconds)]
            record_steps(self.context(name), "pretrain", setting, steps)
        record_ratio(self.context("pytorch"), "pretrain", "")
        # A token has 6 × 1,034,420,224 FLOP in products, and 6 × 22 × 2048 × 4096 in attention.
        self.assertIn("1.200× the speed of compiled flash, at 48.5%", self.report.results[-1].text)

    def test_an_object_is_stale_only_if_what_it_includes_changes(self):
        self.write("a/kernel.cu", '#include "a/tiles.cuh"\n#include <vector>\n')
        self.write("a/tiles.cuh", "#if 0\n#  include <cute/atom.hpp>\n#endif\n")
        digests = []
        for name, text in [("atom", "1"), ("other", "2"), ("atom", "3")]:
            self.write(f"third_party/cute/{name}.hpp", text)
            digests.append(digest_of(Path("a/kernel.cu"), self.folder, ["-O3"]))
        self.assertEqual([digest == digests[0] for digest in digests], [True, True, False])


if __name__ == "__main__":
    unittest.main()
