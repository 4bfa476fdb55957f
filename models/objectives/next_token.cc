#include "models/objectives/next_token.h"

#include "common/step_names.h"
#include "models/registry.h"

namespace lockstep {

void add_next_token_loss(ForwardPass& pass) {
  const Tensor log_probs = pass.label_log_probs();
  pass.minimize(pass.job.has_own_loss() ? own_token_loss(pass.job)(pass.job, log_probs)
                                        : -log_probs);
  pass.report(step_names::kAccuracy, label_hits(log_probs));
}

}  // namespace lockstep
