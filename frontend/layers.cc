#include "frontend/layers.h"

namespace lockstep {

Linear::Linear(Module& parent, const std::string& name, int64_t inputs, int64_t outputs,
               double deviation)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {outputs, inputs}, .deviation = deviation}) {}

Tensor Linear::forward(Tensor input) const { return linear(input, input.graph().weight(weight_)); }

Embedding::Embedding(Module& parent, const std::string& name, int64_t vocabulary, int64_t width,
                     double deviation)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {vocabulary, width}, .deviation = deviation}) {}

Tensor Embedding::forward(Tensor ids) const { return embedding(ids, ids.graph().weight(weight_)); }

LanguageHead::LanguageHead(Module& parent, const std::string& name, Embedding& embedding,
                           bool is_tied)
    : Layer(parent, name),
      untied_(*this, "weight", embedding.weight().options()),
      weight_(is_tied ? embedding.weight() : untied_) {}

Tensor LanguageHead::forward(Tensor hidden, Tensor labels) const {
  return label_log_probs(hidden, hidden.graph().weight(weight_), labels);
}

RmsNorm::RmsNorm(Module& parent, const std::string& name, int64_t width, double epsilon)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {width}, .mean = 1, .decays = false}),
      epsilon_(epsilon) {}

Tensor RmsNorm::forward(Tensor input) const {
  return rms_norm(input, input.graph().weight(weight_), epsilon_);
}

}  // namespace lockstep
