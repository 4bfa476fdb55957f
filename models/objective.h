// The objectives that a job's `task` can name. A program adds its own before it calls
// run_commands(). docs/objectives.md has an example.
#pragma once

#include <functional>
#include <optional>

#include "models/language_model.h"
#include "models/objectives/pair_losses.h"
#include "runtime/job/task.h"

namespace lockstep {

// Each is [rows, pairs]: the sum of the log-probabilities of a reply's tokens.
struct PairLogProbs {
  Replies policy;
  std::optional<Replies> reference;  // None if the task has none, or the job is reference_free.

  // The policy's minus the reference's, or else the policy's own.
  Replies ratios() const;
};

// Each is [rows, labels], where the labels are the tokens of a group's replies.
struct SampledTokens {
  Tensor advantages;                // Of the token's reply.
  Tensor log_probs;                 // As the token was sampled.
  std::optional<Tensor> reference;  // Its log-probabilities, if there is one.
};

// One micro-batch that has been through the model, for an objective to add its loss to.
//
// The terms of a loss or a metric are [rows, pairs] for rows of pairs, and else [rows, labels].
// Their mean is taken over all pairs or labels of the step.
class ForwardPass {
 public:
  // Declares the inputs of rows of this form, and runs the model and any reference on them.
  ForwardPass(Graph& graph, const LanguageModel& model, const Job& job, const Layout& layout,
              RowForm form);

  const Job& job;

  // [rows, labels]
  Tensor label_log_probs() const { return *label_log_probs_; }

  // These two are for rows of pairs.
  PairLogProbs pair_log_probs();
  // How many tokens each reply has.
  Replies reply_lengths();

  // For rows of groups.
  SampledTokens sampled_tokens();

  // Call it once. It also reports the mean as "loss".
  void minimize(Tensor terms);
  // Call it once for each of the task's metrics.
  void report(const std::string& name, Tensor terms);

  // For the compiler: refuses a misuse, a missing loss, and other metrics than `task` lists.
  absl::Status finish(const TaskTraits& task);

 private:
  void run_on_groups(const LanguageModel& model, TokenBatch tokens, const Layout& layout);
  Replies refuse_without_pairs(const char* function);

  Graph& graph_;
  const Graph::Scope scope_;
  std::optional<Tensor> label_log_probs_;
  std::optional<Replies> ranges_;
  std::optional<PairLogProbs> pairs_;
  std::optional<SampledTokens> sampled_;
  std::optional<Tensor> losses_;
  std::vector<std::string> reported_;
  absl::Status misuse_;
};

struct Objective {
  TaskTraits task;
  std::function<void(ForwardPass& pass)> add_loss;
};

// Refuses a name that is taken, as a plan or a checkpoint knows its task only by that name.
absl::Status register_objective(Objective objective);

// Refuses a `task` that this program has no objective for.
absl::StatusOr<const Objective*> find_objective(const LossKeys& job);

}  // namespace lockstep
