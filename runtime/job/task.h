// What the runtime must know of a job's `task`. The loss itself is in the plan.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"

namespace lockstep {

enum class RowForm {
  kSequences,  // Examples with some of their tokens labelled, as in SFT.
  kPairs,      // A prompt with a chosen and a rejected reply, as in DPO.
  kWindows,    // Equal cuts of a corpus with every token labelled, as in pretraining.
  kGroups,     // A prompt with replies that the model has just sampled, as in GRPO.
};

struct TaskTraits {
  std::string name;
  RowForm row_form = RowForm::kSequences;
  // What a step reports besides "loss".
  std::vector<std::string> metrics;
  // Pairs or groups also go through the starting model, unless the job sets reference_free.
  bool has_reference = false;
  // The loss is a mean negative log-probability, so that its exponential means something.
  bool has_perplexity = false;
  // There is no dropout, unless the job sets disable_dropout to false.
  bool disables_dropout = false;

  // The defaults of the keys with these names.
  bool zero_padding = false;
  bool continue_training = true;
  double min_learning_rate = 0;

  bool operator==(const TaskTraits& other) const = default;
};

// Refuses a name that is taken, and a record that contradicts itself. No other thread may be
// reading a job meanwhile. Programs call register_objective(), which calls this.
absl::Status register_task(TaskTraits task);

// Null if there is none.
const TaskTraits* find_task(const std::string& name);

// For a job's `task`. One that make_job() has not filled in yet has the defaults above.
const TaskTraits& task_named(const std::string& name);

// In the order of their registration.
std::vector<std::string> task_names();

// Each form of rows has one: DPO, SFT, pretraining or GRPO.
const TaskTraits& built_in_task(RowForm form);
bool is_built_in_task(const std::string& name);

}  // namespace lockstep
