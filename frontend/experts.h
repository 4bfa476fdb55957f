// A mixture of experts: a router chooses a few of many gated MLPs for each token. No token is ever
// dropped. `expert_parallel_degree` shares out every `Experts` module, with no plan.
#pragma once

#include <array>
#include <functional>

#include "frontend/module.h"

namespace lockstep {

struct ExpertChoices {
  Tensor weights;  // Float32 [rows, tokens, experts]. Only those of the chosen experts are read.
  Tensor indices;  // [rows, tokens, choices], rising.
};

// Takes the softmax of `logits` in float32, and then each token's `count` likeliest experts. The
// lower index wins a tie. With `renormalizes`, the chosen weights add up to 1.
//
// It also feeds the balance loss and the metrics, for which all calls need one number of experts.
ExpertChoices route(Tensor logits, int64_t count, bool renormalizes);

// The logits of the experts. It is a linear layer that neither a plan nor LoRA picks.
class Router : public Layer<Router> {
 public:
  Router(Module& parent, const std::string& name, int64_t width, int64_t experts, double deviation);

  Tensor forward(Tensor input) const;

 private:
  Parameter weight_;
};

struct ExpertOptions {
  int64_t count = 0;
  int64_t width = 0;
  int64_t inner_width = 0;
  double deviation = 0;
  // Files have "<module>.<expert>.<name>.weight" for the gate, up and down of each expert.
  std::array<std::string, 3> names = {"gate_proj", "up_proj", "down_proj"};
  // Of both products, element by element and without parameters. By default silu(gate) * up.
  std::function<Tensor(Tensor gate, Tensor up)> activation;
};

class Experts : public Layer<Experts> {
 public:
  Experts(Module& parent, const std::string& name, const ExpertOptions& options);

  // The sum over the chosen experts of down(weight * activation(gate(input), up(input))).
  Tensor forward(Tensor input, const ExpertChoices& chosen) const;

  // Either plan gives each tensor rank some of the experts, whole.
  std::optional<SplittableWeight> splittable_weight() override { return {{{&stack_}, 0, 0}}; }
  int64_t expert_count() const override { return options_.count; }

 private:
  ExpertOptions options_;
  Parameter stack_;
};

// For an objective. Gives each token the sum over its example, where `ends` has the token that
// follows that example.
Tensor example_sum(Tensor input, Tensor ends);
// Makes the step count the tokens of each expert, in every layer that has called route().
void report_expert_loads(Graph& graph);

}  // namespace lockstep
