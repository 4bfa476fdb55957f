// A program's own task travels in its plans, so that they run where that program is not.
#pragma once

#include "runtime/abi/plan.pb.h"
#include "runtime/job/task.h"

namespace lockstep {

// It stores nothing for a built-in task, which every release knows.
void store_task(const TaskTraits& task, plan::Plan& plan);

// Registers the task that the plan carries, if any. Refuses one that differs from this program's
// task of that name.
absl::Status adopt_task(const plan::Plan& plan);

}  // namespace lockstep
