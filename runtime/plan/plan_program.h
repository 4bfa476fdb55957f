// From a plan to something that the trainer runs.
#pragma once

#include "runtime/abi/plan.pb.h"
#include "runtime/engine/engine.h"

namespace lockstep {

// Records what the trainer needs besides the instructions. Input paths that exist now are stored
// whole, so that the plan runs from any folder.
void store_program(const Program& program, plan::Plan& plan);

// Runs the verifier against the job's kind of device.
absl::Status verify_for_job(const plan::Plan& plan, const KeyGroups<DeviceKeys, RowKeys>& job);
// Refuses a sound plan that passes the job's memory_limit on its device.
absl::Status check_suits_device(const plan::Plan& plan,
                                const KeyGroups<DeviceKeys, NumericsKeys, LayoutKeys>& job);

// The plan's own job with `--key value` arguments. Refuses one that would change the plan.
absl::StatusOr<Job> job_of_plan(const plan::Plan& plan, const std::vector<std::string>& arguments);

// Refuses an unsound plan, and a job whose model is not the one that the plan was compiled for.
absl::StatusOr<Program> load_program(plan::Plan plan, Job job);

}  // namespace lockstep
