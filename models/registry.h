// The models and losses that jobs can name. A program adds its own before it calls run_commands().
// A second registration of one name replaces the first.
#pragma once

#include <functional>
#include <memory>

#include "models/language_model.h"
#include "models/objectives/pair_losses.h"

namespace lockstep {

using ModelMaker =
    std::function<absl::StatusOr<std::unique_ptr<LanguageModel>>(const JsonDocument& config)>;
// For SFT and pretraining: each label's loss, from its log-probability.
using TokenLoss = std::function<Tensor(const Job& job, Tensor log_probs)>;
// For DPO: each pair's loss, from the policy's log-probabilities minus the reference's.
using PairLoss = std::function<Tensor(const Job& job, const Replies& ratios)>;

// `model_type` is that of config.json.
void register_model(const std::string& model_type, ModelMaker maker);
// `loss_type` is that of the job, and not one of the built-in losses.
void register_token_loss(const std::string& loss_type, TokenLoss loss);
void register_pair_loss(const std::string& loss_type, PairLoss loss);

std::vector<std::string> model_types();
absl::StatusOr<std::unique_ptr<LanguageModel>> make_model(const JsonDocument& config);

// Refuses a `loss_type` that is neither built in nor registered for the job's task.
absl::Status check_loss_type(const LossKeys& job);
// For a job that has its own loss and passed that check.
const TokenLoss& own_token_loss(const LossKeys& job);
const PairLoss& own_pair_loss(const LossKeys& job);

// The released forms, which a braced job or a function pointer needs.
inline absl::Status check_loss_type(const Job& job) {
  return check_loss_type(job.group<LossKeys>());
}
inline const TokenLoss& own_token_loss(const Job& job) {
  return own_token_loss(job.group<LossKeys>());
}
inline const PairLoss& own_pair_loss(const Job& job) {
  return own_pair_loss(job.group<LossKeys>());
}

}  // namespace lockstep
