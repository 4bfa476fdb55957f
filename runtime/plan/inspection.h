// A plan for people to read.
#pragma once

#include "runtime/plan/plan_parts.h"

namespace lockstep {

// The work that a function of a pipeline does, by its name. Nothing for any other function.
std::optional<Work> work_of(const plan::Function& function);

// The most micro-batches that the stage has begun and not ended, where each of its chunks counts
// for its share of one.
double held_micro_batches(const plan::Plan& plan, int stage);

// The time that the worst stage waits between its first work and its last, if a stage's forward
// pass, input gradients and weight gradients take these times and transfers are free.
absl::StatusOr<double> idle_time(const plan::Plan& plan, double forward, double backward,
                                 double weights);

// A step's collectives or transfers of one kind among one group, for one rank.
struct Traffic {
  std::string op;
  std::string members;
  int64_t calls = 0;
  int64_t bytes = 0;
};

std::vector<Traffic> traffic_of(const plan::Plan& plan, int stage);

// The mesh, and each stage's weights, memory, schedule and collectives. The plan must be verified.
absl::StatusOr<std::string> inspect(const plan::Plan& plan,
                                    const KeyGroups<DeviceKeys, NumericsKeys, LayoutKeys>& job);

}  // namespace lockstep
