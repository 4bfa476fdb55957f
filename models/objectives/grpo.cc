#include "models/objectives/grpo.h"

#include "common/step_names.h"
#include "frontend/functions.h"

namespace lockstep {

void add_grpo_loss(ForwardPass& pass) {
  const Job& job = pass.job;
  const Tensor policy = pass.label_log_probs();
  const auto [advantages, sampled, reference] = pass.sampled_tokens();
  // With one iteration the ratio is 1, even where dropout or fast numerics part it from the
  // sampler.
  const Tensor ratio = exp(policy - (job.num_iterations > 1 ? sampled : detach(policy)));
  const Tensor gain = ratio * advantages;
  const Tensor clipped = detach(clamp(ratio, 1 - job.epsilon, 1 + job.epsilon_high)) * advantages;
  const Tensor is_clipped = gain > clipped;
  const Tensor losses = -where(is_clipped, clipped, gain);

  const Tensor distance = reference.value_or(policy) - policy;
  const Tensor divergence = expm1(distance) - distance;
  pass.minimize(reference ? losses + divergence * job.beta : losses);
  pass.report(step_names::kDivergence, divergence);
  pass.report(step_names::kClipRatio, is_clipped);
}

}  // namespace lockstep
