// Walks over what a stage runs in a step, and says where a fault is.
#pragma once

#include "absl/functional/function_ref.h"

#include "runtime/plan/plan_parts.h"

namespace lockstep::verifier {

// One run of a function.
struct Call {
  const plan::Plan* plan = nullptr;
  int stage = 0;
  const plan::Function* function = nullptr;
  const plan::Task* task = nullptr;  // Null for the update.
  int64_t micro_batch = -1;
};

// One run of an instruction.
struct Site : Call {
  int index = 0;

  const plan::Instruction& instruction() const { return function->instructions(index); }
  // "ranks 2-3, instruction 7 of backward.1 (send in lm_head) for micro-batch 3"
  std::string describe() const;
};

// "rank 1", or "ranks 2-3".
std::string describe_ranks(const plan::Plan& plan, int64_t stage);

// "float32"
std::string describe(plan::Buffer::Type type);
// "float32[1, 48, 128] (counted by tokens, a row on 2 ranks)"
std::string describe(const plan::Buffer& buffer);

// The ranks of a collective, on all of its stages, or the shards of a kernel.
int64_t member_count(const plan::Instruction& instruction);
bool are_equal(const plan::Group& first, const plan::Group& second);
bool have_same_counts(const plan::Buffer& first, const plan::Buffer& second);
// The same type, shape and counts.
bool have_same_form(const plan::Buffer& first, const plan::Buffer& second);

// The schedule, and then the update. A task that repeats is cut short after `most_repeats` runs.
absl::Status for_each_call(const plan::Plan& plan, int stage, int64_t most_repeats,
                           absl::FunctionRef<absl::Status(const Call&)> visit);

}  // namespace lockstep::verifier
