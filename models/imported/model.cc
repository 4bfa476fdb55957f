#include "models/imported/model.h"

#include "frontend/expression.h"
#include "frontend/lora.h"

namespace lockstep::imported {
namespace {

class Part : public Module {
 public:
  using Module::call_for_several;
  using Module::Module;

  bool is_called() const override { return has_call; }
  ModuleKind kind() const override { return own_kind; }
  std::optional<SplittableWeight> splittable_weight() override { return splittable; }
  std::optional<LowRankAdapter>* adapter_slot() override { return is_linear ? &adapter : nullptr; }

  bool has_call = false;
  ModuleKind own_kind = ModuleKind::kOther;
  std::optional<SplittableWeight> splittable;
  bool is_linear = false;
  std::optional<LowRankAdapter> adapter;
};

class DescribedModel : public LanguageModel {
 public:
  explicit DescribedModel(Description description) : description_(std::move(description)) {
    for (const auto& [name, options] : description_.weights) {
      weights_.try_emplace(name, *this, name, options);
    }
    add_parts(description_.steps, nullptr);
  }

  ModelFacts facts() const override { return description_.facts; }
  ParallelConfig parallel_plan() const override { return {.is_automatic = true}; }

  Tensor label_log_probs(const TokenBatch& batch) const override {
    Pass pass = {batch, {{kIds, batch.ids}, {kPositions, batch.positions}}};
    run(description_.steps, nullptr, pass);
    return pass.tensors.at(description_.log_probs);
  }

 private:
  struct Pass {
    const TokenBatch& batch;
    std::map<int64_t, Tensor> tensors;
  };

  Part& part_at(const std::string& path) {
    if (!parts_.contains(path)) {
      const size_t dot = path.rfind('.');
      Module& parent =
          dot == std::string::npos ? static_cast<Module&>(*this) : part_at(path.substr(0, dot));
      parts_.try_emplace(path, parent, path.substr(dot + 1));
    }
    return parts_.at(path);
  }

  void add_parts(const std::vector<Step>& steps, Part* owner) {
    for (const Step& step : steps) {
      if (step.op == Step::kCall) {
        Part& part = part_at(step.module);
        part.has_call = true;
        part.own_kind = step.kind;
        add_parts(step.steps, &part);
      } else if (step.is_own && owner != nullptr &&
                 (step.op == Step::kLinear || step.op == Step::kEmbedding ||
                  step.op == Step::kHead)) {
        give_weight(step, *owner);
      }
    }
  }

  void give_weight(const Step& step, Part& part) {
    const auto weight = [&](size_t index) {
      return &weights_.at(std::get<std::string>(step.inputs[index]));
    };
    const bool is_table = step.op == Step::kEmbedding;
    part.splittable = {{weight(1)}, is_table ? 1U : 0U, is_table ? 0U : 1U};
    if (step.inputs.size() > 2) {
      part.splittable->biases = {weight(2)};
    }
    part.is_linear = step.op == Step::kLinear;
  }

  void run(const std::vector<Step>& steps, const Part* owner, Pass& pass) const {
    for (const Step& step : steps) {
      const std::vector<Tensor> results = step.op == Step::kCall
                                              ? call_part(step, pass)
                                              : std::vector{result_of(step, owner, pass)};
      for (size_t index = 0; index < results.size(); ++index) {
        pass.tensors.insert_or_assign(step.outputs[index], results[index]);
      }
    }
  }

  // Only the module's own steps see what an annotation makes of its input.
  std::vector<Tensor> call_part(const Step& step, Pass& pass) const {
    const Part& part = parts_.at(step.module);
    Tensor& input = pass.tensors.at(std::get<int64_t>(step.inputs.front()));
    return part.call_for_several(input, [&](Tensor placed) {
      const Tensor given = std::exchange(input, placed);
      run(step.steps, &part, pass);
      input = given;
      std::vector<Tensor> results;
      std::ranges::transform(step.outputs, std::back_inserter(results),
                             [&](int64_t output) { return pass.tensors.at(output); });
      return results;
    });
  }

  std::vector<Tensor> inputs_of(const Step& step, const Pass& pass) const {
    std::vector<Tensor> inputs;
    for (const Operand& operand : step.inputs) {
      const auto* name = std::get_if<std::string>(&operand);
      inputs.push_back(name != nullptr ? pass.batch.ids.graph().weight(weights_.at(*name))
                                       : pass.tensors.at(std::get<int64_t>(operand)));
    }
    return inputs;
  }

  Tensor result_of(const Step& step, const Part* owner, const Pass& pass) const {
    const TokenBatch& batch = pass.batch;
    const std::vector<Tensor> inputs = inputs_of(step, pass);
    switch (step.op) {
      case Step::kEmbedding:
        return embedding(inputs[0], inputs[1], step.padding);
      case Step::kLinear: {
        Tensor product = linear(inputs[0], inputs[1]);
        product = inputs.size() > 2 ? add_bias(product, inputs[2]) : product;
        const bool is_adapted = step.is_own && owner != nullptr && owner->adapter;
        return is_adapted ? owner->adapter->add_to({product}, inputs[0]).front() : product;
      }
      case Step::kAngles:
        return rotary_angles(batch.positions, step.frequencies);
      case Step::kAttention:
        return attention(inputs[0], inputs[1], inputs[2], batch.key_limits, step.features,
                         {batch.noise, step.probability}, step.scores);
      case Step::kDropout:
        return dropout(inputs[0], {batch.noise, step.probability});
      case Step::kHead:
        return lockstep::label_log_probs(select_tokens(inputs[0], batch.label_places), inputs[1],
                                         batch.label_ids, {step.scores.cap, step.temperature});
      default:
        return apply_expression(step.expression, inputs, step.features, step.is_float32);
    }
  }

  const Description description_;
  std::map<std::string, Parameter> weights_;
  std::map<std::string, Part> parts_;
};

}  // namespace

std::unique_ptr<LanguageModel> make_described_model(Description description) {
  return std::make_unique<DescribedModel>(std::move(description));
}

}  // namespace lockstep::imported
