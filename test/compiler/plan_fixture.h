// Compiles the DPO case, for tests that look at plans.
#pragma once

#include "compiler/compile.h"
#include "runtime/plan/plan_parts.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {

class PlanFixture : public JobTest {
 protected:
  plan::Plan compiled(const Json& keys) { return compile(job(kDpoCase, keys), {log_, {}}).value(); }
};

inline Json pipeline(int stages, const std::string& schedule = "1F1B") {
  return {{"pipeline_parallel_degree", stages},
          {"pipeline_schedule_mode", schedule},
          {"virtual_pp_degree", schedule == "VPP" ? 2 : 1}};
}

inline Json layers(int count) {
  return {{"continue_training", false}, {"num_hidden_layers", count}};
}

// A task with its data from test/cases, which it also evaluates on if it is asked to.
inline Json task_keys(const std::string& task) {
  const std::string data = absl::StrCat(kCases, task == "dpo"   ? "pairs.jsonl"
                                                : task == "sft" ? "sft.jsonl"
                                                                : "corpus");
  return {{"task", task}, {"train_dataset_path", data}, {"dev_dataset_path", data}};
}

// A job's `parallelize` key for a plan on the tensor axis.
inline Json tensor_plan(const Json& entries) {
  Json keys = {{"tensor_parallel_degree", 2}};
  keys["parallelize"]["mp_config"]["parallelize_plan"] = entries;
  return keys;
}

}  // namespace lockstep::testing
