// The layers that hold weights.
#pragma once

#include <deque>
#include <span>

#include "frontend/lora.h"

namespace lockstep {

class Linear : public Layer<Linear> {
 public:
  Linear(Module& parent, const std::string& name, int64_t inputs, int64_t outputs, double deviation,
         bool has_bias = false);

  Tensor forward(Tensor input) const;
  std::optional<SplittableWeight> splittable_weight() override;
  std::optional<LowRankAdapter>* adapter_slot() override { return &adapter_; }
  Parameter& weight() { return weight_; }
  std::optional<Parameter>& bias() { return bias_; }

 private:
  Parameter weight_;
  std::optional<Parameter> bias_;
  std::optional<LowRankAdapter> adapter_;
};

// Several linear layers on one input, whose weights a checkpoint stacks into one tensor. Each part
// is split on its own.
class FusedLinear : public Module {
 public:
  FusedLinear(Module& parent, const std::string& name, int64_t inputs,
              const std::vector<int64_t>& outputs, double deviation, bool has_bias);

  std::vector<Tensor> operator()(Tensor input) const;
  bool is_called() const override { return true; }
  std::optional<SplittableWeight> splittable_weight() override;
  std::optional<LowRankAdapter>* adapter_slot() override { return &adapter_; }
  std::span<Parameter> weights() { return weights_; }
  std::span<Parameter> biases() { return biases_; }

 private:
  std::vector<Parameter> weights_;
  std::vector<Parameter> biases_;
  std::optional<LowRankAdapter> adapter_;
};

class Embedding : public Layer<Embedding> {
 public:
  Embedding(Module& parent, const std::string& name, int64_t vocabulary, int64_t width,
            double deviation);
  // See embedding() for `padding`.
  Embedding(Module& parent, const std::string& name, int64_t vocabulary, int64_t width,
            double deviation, std::optional<int64_t> padding);

  Tensor forward(Tensor ids) const;
  std::optional<SplittableWeight> splittable_weight() override { return {{{&weight_}, 1, 0}}; }
  Parameter& weight() { return weight_; }

 private:
  Parameter weight_;
  std::optional<int64_t> padding_;
};

// A linear layer onto the vocabulary, which gives the log-probability of each token's label.
class LanguageHead : public Layer<LanguageHead> {
 public:
  // It has the weight of `embedding` if `is_tied`, and otherwise one of the same shape.
  LanguageHead(Module& parent, const std::string& name, Embedding& embedding, bool is_tied,
               const LogitOptions& options = {});

  Tensor forward(Tensor hidden, Tensor labels) const;
  std::optional<SplittableWeight> splittable_weight() override { return {{{&weight_}, 0, 1}}; }

 private:
  Parameter untied_;
  Parameter& weight_;
  LogitOptions options_;
};

class RmsNorm : public Layer<RmsNorm> {
 public:
  // With `adds_one` it scales by 1 + weight, and the weight starts at 0.
  RmsNorm(Module& parent, const std::string& name, int64_t width, double epsilon,
          bool adds_one = false);

  Tensor forward(Tensor input) const;

 private:
  Parameter weight_;
  double epsilon_;
  bool adds_one_;
};

class LayerNorm : public Layer<LayerNorm> {
 public:
  LayerNorm(Module& parent, const std::string& name, int64_t width, double epsilon);

  Tensor forward(Tensor input) const;
  Parameter& weight() { return weight_; }
  Parameter& bias() { return bias_; }

 private:
  Parameter weight_;
  Parameter bias_;
  double epsilon_;
};

// Children named "0", "1" and so on, each made from the same arguments.
template <typename Child>
class ModuleList : public Module {
 public:
  template <typename... Arguments>
  ModuleList(Module& parent, const std::string& name, int64_t count, const Arguments&... arguments)
      : Module(parent, name) {
    for (int64_t index = 0; index < count; ++index) {
      members_.emplace_back(*this, std::to_string(index), arguments...);
    }
  }

  auto begin() { return members_.begin(); }
  auto end() { return members_.end(); }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }

 private:
  std::deque<Child> members_;
};

}  // namespace lockstep
