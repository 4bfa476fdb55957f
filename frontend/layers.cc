#include "frontend/layers.h"

#include "common/step_names.h"

namespace lockstep {

Linear::Linear(Module& parent, const std::string& name, int64_t inputs, int64_t outputs,
               double deviation, bool has_bias)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {outputs, inputs}, .deviation = deviation}) {
  if (has_bias) {
    bias_.emplace(*this, "bias", ParameterOptions{.shape = {outputs}, .decays = false});
  }
}

Tensor Linear::forward(Tensor input) const {
  Tensor product = linear(input, input.graph().weight(weight_));
  product = bias_ ? add_bias(product, input.graph().weight(*bias_)) : product;
  return adapter_ ? adapter_->add_to({product}, input).front() : product;
}

std::optional<SplittableWeight> Linear::splittable_weight() {
  SplittableWeight splittable = {.weights = {&weight_}, .column_dimension = 0, .row_dimension = 1};
  if (bias_) {
    splittable.biases = {&*bias_};
  }
  return splittable;
}

FusedLinear::FusedLinear(Module& parent, const std::string& name, int64_t inputs,
                         const std::vector<int64_t>& outputs, double deviation, bool has_bias)
    : Module(parent, name) {
  for (const int64_t size : outputs) {
    const std::string part = absl::StrCat(step_names::kPartMark, weights_.size());
    weights_.emplace_back(*this, "weight" + part,
                          ParameterOptions{.shape = {size, inputs}, .deviation = deviation});
    if (has_bias) {
      biases_.emplace_back(*this, "bias" + part,
                           ParameterOptions{.shape = {size}, .decays = false});
    }
  }
}

std::vector<Tensor> FusedLinear::operator()(Tensor input) const {
  return call_for_several(input, [&](Tensor placed) {
    Graph& graph = placed.graph();
    std::vector<Tensor> parts;
    for (const Parameter& weight : weights_) {
      const Tensor product = linear(placed, graph.weight(weight));
      parts.push_back(biases_.empty() ? product
                                      : add_bias(product, graph.weight(biases_[parts.size()])));
    }
    return adapter_ ? adapter_->add_to(parts, placed) : parts;
  });
}

std::optional<SplittableWeight> FusedLinear::splittable_weight() {
  SplittableWeight splittable = {.column_dimension = 0, .row_dimension = 1};
  const auto address = [](Parameter& parameter) { return &parameter; };
  std::ranges::transform(weights_, std::back_inserter(splittable.weights), address);
  std::ranges::transform(biases_, std::back_inserter(splittable.biases), address);
  return splittable;
}

Embedding::Embedding(Module& parent, const std::string& name, int64_t vocabulary, int64_t width,
                     double deviation)
    : Embedding(parent, name, vocabulary, width, deviation, std::nullopt) {}

Embedding::Embedding(Module& parent, const std::string& name, int64_t vocabulary, int64_t width,
                     double deviation, std::optional<int64_t> padding)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {vocabulary, width}, .deviation = deviation}),
      padding_(padding) {}

Tensor Embedding::forward(Tensor ids) const {
  return embedding(ids, ids.graph().weight(weight_), padding_);
}

LanguageHead::LanguageHead(Module& parent, const std::string& name, Embedding& embedding,
                           bool is_tied, const LogitOptions& options)
    : Layer(parent, name),
      untied_(*this, "weight", embedding.weight().options()),
      weight_(is_tied ? embedding.weight() : untied_),
      options_(options) {
  weight_.share_with(*this);
}

Tensor LanguageHead::forward(Tensor hidden, Tensor labels) const {
  return label_log_probs(hidden, hidden.graph().weight(weight_), labels, options_);
}

RmsNorm::RmsNorm(Module& parent, const std::string& name, int64_t width, double epsilon,
                 bool adds_one)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {width}, .mean = adds_one ? 0.0 : 1.0, .decays = false}),
      epsilon_(epsilon),
      adds_one_(adds_one) {}

Tensor RmsNorm::forward(Tensor input) const {
  const Tensor weight = input.graph().weight(weight_);
  return rms_norm(input, adds_one_ ? weight + 1 : weight, epsilon_);
}

LayerNorm::LayerNorm(Module& parent, const std::string& name, int64_t width, double epsilon)
    : Layer(parent, name),
      weight_(*this, "weight", {.shape = {width}, .mean = 1, .decays = false}),
      bias_(*this, "bias", {.shape = {width}, .decays = false}),
      epsilon_(epsilon) {}

Tensor LayerNorm::forward(Tensor input) const {
  const Tensor normed = rms_norm(center(input), input.graph().weight(weight_), epsilon_);
  return add_bias(normed, input.graph().weight(bias_));
}

}  // namespace lockstep
