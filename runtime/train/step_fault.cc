#include "runtime/train/step_fault.h"

#include <cmath>
#include <limits>

#include "absl/strings/str_join.h"

#include "runtime/weights/weights.h"

namespace lockstep {
namespace {

constexpr size_t kMostRowsNamed = 16;

// Of rows in the step.
using Slots = std::span<const int64_t>;

bool is_not_finite(int64_t fault) { return fault % kOutOfRange != 0; }

// Takes the step with only some of its rows. No norm reaches the least one that it asks for, so the
// update just clears the sums.
absl::StatusOr<bool> is_faulty_with(const Program& program, Cluster& cluster,
                                    const FaultyStep& step, Slots slots) {
  std::vector<Row> rows(step.rows.size());
  for (const int64_t slot : slots) {
    rows[slot] = step.rows[slot];
  }
  TrainingStep inputs = step.inputs;
  inputs.references = {};
  inputs.least_norm = std::numeric_limits<float>::infinity();
  UpdateResult result;
  RETURN_IF_ERROR(cluster.in_concert([&](Rank& rank) -> absl::Status {
    RETURN_IF_ERROR(rank.engine->accumulate_gradients([&](int64_t index) {
      return micro_batch_of(program, rows, step.counts, rank.index, index, inputs);
    }));
    ASSIGN_OR_RETURN(UpdateResult own, rank.engine->update(0, 1));
    if (&rank == &cluster.first()) {
      result = std::move(own);
    }
    return rank.device->synchronize(Stream::kCompute);
  }));
  const bool is_in_range = std::ranges::count(result.faults, 0) == std::ssize(result.faults);
  return is_in_range ? std::isnan(result.gradient_norm)
                     : std::ranges::any_of(result.faults, is_not_finite);
}

// By halving, which costs about one more step. Negative if that finds none.
absl::StatusOr<int64_t> find_faulty_slot(const Program& program, Cluster& cluster,
                                         const FaultyStep& step, Slots slots) {
  while (slots.size() > 1) {
    const Slots half = slots.first(slots.size() / 2);
    ASSIGN_OR_RETURN(const bool is_faulty, is_faulty_with(program, cluster, step, half));
    slots = is_faulty ? half : slots.subspan(half.size());
  }
  ASSIGN_OR_RETURN(const bool is_faulty, is_faulty_with(program, cluster, step, slots));
  return is_faulty ? slots.front() : -1;
}

std::string list_rows(const FaultyStep& step, Slots slots) {
  std::vector<std::string> places;
  for (const int64_t slot : slots.first(std::min(slots.size(), kMostRowsNamed))) {
    const int64_t index = step.indices[slot];
    places.push_back(step.data.place(index).value_or(absl::StrCat("row ", index + 1)));
  }
  const size_t others = slots.size() - places.size();
  return absl::StrCat(absl::StrJoin(places, "; "),
                      others > 0 ? absl::StrCat("; and ", others, " more") : "");
}

absl::StatusOr<std::string> describe_rows(const Program& program, Cluster& cluster,
                                          const FaultyStep& step) {
  std::vector<int64_t> slots;
  for (int64_t slot = 0; slot < std::ssize(step.indices); ++slot) {
    if (step.indices[slot] >= 0) {
      slots.push_back(slot);
    }
  }
  // Only a step that has gradient scales can be taken without its update.
  const bool can_search =
      program.has_gradient_scales() && std::isnan(step.result.gradient_norm) && slots.size() > 1;
  ASSIGN_OR_RETURN(const int64_t faulty,
                   can_search ? find_faulty_slot(program, cluster, step, slots) : -1);
  if (faulty < 0) {
    return absl::StrCat("The step's rows: ", list_rows(step, slots), ".");
  }
  std::erase(slots, faulty);
  ASSIGN_OR_RETURN(const bool has_more, is_faulty_with(program, cluster, step, slots));
  return absl::StrCat(
      "The row at ", list_rows(step, {&faulty, 1}), " causes it",
      has_more ? ", and so do some or all of the step's other rows: " + list_rows(step, slots)
               : ". The step's other rows are finite",
      ".");
}

}  // namespace

absl::StatusOr<StepFault> find_fault(const Program& program, Cluster& cluster,
                                     const FaultyStep& step) {
  ASSIGN_OR_RETURN(const std::string weight, find_non_finite_weight(program, cluster));
  if (!weight.empty()) {
    return failure("step ", step.inputs.number, ": the weight ", weight, " is not finite.\n  ",
                   "The run has stopped without saving it. Check the starting weights, or lower ",
                   "learning_rate.");
  }
  const std::vector<int64_t>& faults = step.result.faults;
  // The backward pass meets the last weight first, and a fault spreads from there.
  const auto fault = std::find_if(faults.rbegin(), faults.rend(), is_not_finite);
  const auto large = std::ranges::find_if(faults, [](int64_t word) { return word != 0; });
  const bool has_finite_loss = std::isfinite(step.loss);
  std::string cause =
      has_finite_loss ? "the gradient norm is not finite" : "the loss is not finite";
  if (fault != faults.rend()) {
    cause = absl::StrCat(has_finite_loss ? "" : cause + ", and ", "the gradient of ",
                         program.weights.at(faults.rend() - fault - 1).first, " is not finite");
  } else if (large != faults.end()) {
    cause = absl::StrCat("the gradient of ", program.weights.at(large - faults.begin()).first,
                         " is too large for a plan of arithmetic_version ",
                         program.arithmetic_version, ". Compile the job again");
  }
  ASSIGN_OR_RETURN(std::string rows, describe_rows(program, cluster, step));
  return StepFault{std::move(cause), std::move(rows)};
}

}  // namespace lockstep
