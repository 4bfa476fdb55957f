#include "models/objectives/dpo.h"

#include "runtime/abi/batch_inputs.h"

namespace lockstep {
namespace {

PairLogProbs per_token(const PairLogProbs& sums, const Replies& lengths) {
  const auto divide = [&](const Replies& replies) {
    return Replies{replies.chosen / lengths.chosen, replies.rejected / lengths.rejected};
  };
  return {divide(sums.policy),
          sums.reference ? std::optional(divide(*sums.reference)) : std::nullopt};
}

}  // namespace

void add_dpo_loss(ForwardPass& pass) {
  const LossKeys job = pass.job;
  const PairLogProbs sums = pass.pair_log_probs();
  const bool is_per_token =
      job.loss_type == "ipo" || job.loss_type == "simpo" || job.loss_type == "or";
  const PairLogProbs log_probs = is_per_token ? per_token(sums, pass.reply_lengths()) : sums;
  const Replies ratios = log_probs.ratios();
  const Tensor margin = (ratios.chosen - ratios.rejected) * job.beta;
  Tensor losses = pair_losses(pass.job, ratios, margin);
  if (job.sft_loss_ratio != 0) {
    // Scaled so that the mean over pairs is the mean over chosen tokens.
    const Tensor scale = margin.graph().scalar_input(batch_names::kPairsPerChosenToken);
    losses = losses + sums.policy.chosen * scale * -job.sft_loss_ratio;
  }

  pass.minimize(losses);
  pass.report("rewards/chosen", ratios.chosen * job.beta);
  pass.report("rewards/rejected", ratios.rejected * job.beta);
  pass.report("rewards/margins", margin);
  pass.report("rewards/accuracies", ratios.chosen > ratios.rejected);
  pass.report("logps/chosen", log_probs.policy.chosen);
  pass.report("logps/rejected", log_probs.policy.rejected);
}

}  // namespace lockstep
