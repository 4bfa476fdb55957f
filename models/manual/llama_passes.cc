// In the backward pass, temporaries.hidden[0] carries the gradient of the residual stream.
#include "models/manual/llama_passes.h"

#include <numeric>

#include "common/step_names.h"

namespace lockstep::manual {

namespace names = batch_names;

LlamaPasses::LlamaPasses(const Setup& setup, const Groups& groups, const Memory& memory,
                         Launcher& launch)
    : setup_(setup),
      groups_(groups),
      memory_(memory),
      temporaries_(memory.temporaries),
      launch_(launch),
      grains_("grains", setup.layout.grains / setup.layout.tensor),
      epsilon_("epsilon", setup.config.norm_epsilon),
      head_size_("head_size", setup.config.head_size),
      vocabulary_("vocabulary", setup.config.vocabulary) {}

void LlamaPasses::find_angles() {
  const std::vector<float>& frequencies = setup_.config.rotary_frequencies;
  launch_("rotary_angles", {memory_.inputs[names::kPositions]}, {memory_.angles},
          {{"frequencies", std::vector<double>(frequencies.begin(), frequencies.end())}});
}

void LlamaPasses::forward(Copy copy) {
  launch_("embedding", {memory_.inputs[names::kTokenIds], memory_.embedding->*copy},
          {memory_.embedded}, {}, groups_.tensor.index);
  launch_.all_reduce(groups_.tensor, memory_.embedded);
  TensorView input = memory_.embedded;
  for (size_t layer = 0; layer < memory_.layers.size(); ++layer) {
    // The reference keeps nothing, so it stays in two layers' buffers, which stay in the cache.
    const LayerActivations& saved = memory_.layers[copy == &Weight::value ? layer : layer % 2];
    attention_forward(copy, memory_.layer_weights[layer], input, saved);
    mlp_forward(copy, memory_.layer_weights[layer], saved);
    input = saved.result;
  }
  head_forward(copy, input);
}

void LlamaPasses::attention_forward(Copy copy, const LayerWeights& weights, const TensorView& input,
                                    const LayerActivations& saved) {
  const KernelAttribute forwards = {"inverse", 0};
  launch_("rms_norm", {input, weights.input_norm->*copy}, {saved.normed}, {epsilon_});
  launch_("linear", {saved.normed, weights.query->*copy}, {temporaries_.query[0]}, {whole_});
  launch_("rotary", {temporaries_.query[0], memory_.angles}, {saved.query}, {forwards});
  project_key_or_value(saved.normed, weights.key->*copy, temporaries_.key[0]);
  launch_("rotary", {temporaries_.key[0], memory_.angles}, {saved.key}, {forwards});
  project_key_or_value(saved.normed, weights.value->*copy, saved.value);
  launch_("attention", {saved.query, saved.key, saved.value, memory_.inputs[names::kKeyLimits]},
          {saved.attended, saved.normalizers}, {head_size_});
  close_block(saved.attended, weights.output->*copy, input, saved.middle);
}

void LlamaPasses::project_key_or_value(const TensorView& input, const TensorView& weight,
                                       const TensorView& result) {
  if (groups_.key_value.size() == 1) {
    launch_("linear", {input, weight}, {result}, {whole_});
    return;
  }
  launch_("linear", {input, weight}, {temporaries_.narrow[0]}, {whole_});
  launch_.gather_features(groups_.key_value, temporaries_.narrow[0], result);
}

void LlamaPasses::mlp_forward(Copy copy, const LayerWeights& weights,
                              const LayerActivations& saved) {
  launch_("rms_norm", {saved.middle, weights.mlp_norm->*copy}, {saved.middle_normed}, {epsilon_});
  launch_("linear", {saved.middle_normed, weights.gate->*copy}, {saved.gate}, {whole_});
  launch_("linear", {saved.middle_normed, weights.up->*copy}, {saved.up}, {whole_});
  launch_("swiglu", {saved.gate, saved.up}, {saved.activated});
  close_block(saved.activated, weights.down->*copy, saved.middle, saved.result);
}

// The row-parallel layer that ends a block, its reduction, and the residual.
void LlamaPasses::close_block(const TensorView& input, const TensorView& weight,
                              const TensorView& residual, const TensorView& result) {
  launch_("linear", {input, weight}, {result}, {grains_});
  launch_.all_reduce(groups_.tensor, result);
  launch_("add", {residual, result}, {result});
}

void LlamaPasses::head_forward(Copy copy, const TensorView& input) {
  const HeadActivations& top = memory_.top;
  const bool is_split = groups_.tensor.size() > 1;
  launch_("select_tokens", {input, memory_.inputs[names::kLabelPlaces]}, {top.selected});
  launch_("rms_norm", {top.selected, memory_.final_norm->*copy}, {top.normed}, {epsilon_});
  launch_("head_statistics", {top.normed, memory_.head->*copy, memory_.inputs[names::kLabelIds]},
          {is_split ? top.own_statistics : top.statistics}, {grains_, vocabulary_},
          groups_.tensor.index);
  if (is_split) {
    launch_.gather_features(groups_.tensor, top.own_statistics, top.statistics);
  }
  launch_("head_log_probs", {top.statistics}, {top.log_probs, top.normalizers});
}

void LlamaPasses::backward(const TensorView& gradient) {
  head_backward(gradient);
  for (size_t layer = memory_.layers.size(); layer-- > 0;) {
    const TensorView& input = layer > 0 ? memory_.layers[layer - 1].result : memory_.embedded;
    mlp_backward(memory_.layer_weights[layer], memory_.layers[layer]);
    attention_backward(memory_.layer_weights[layer], input, memory_.layers[layer]);
  }
  const Weight& table = *memory_.embedding;
  launch_("embedding_grad",
          {memory_.inputs[names::kTokenIds], temporaries_.hidden[0],
           memory_.inputs[step_names::kStepTokens]},
          {table.gradient, table.fault}, {writers(table)}, groups_.tensor.index);
}

void LlamaPasses::head_backward(const TensorView& gradient) {
  const HeadActivations& top = memory_.top;
  const Weight& head = *memory_.head;
  launch_("head_grad",
          {top.normed, head.value, memory_.inputs[names::kLabelIds], top.normalizers, gradient,
           memory_.inputs[step_names::kStepHeadChunks]},
          {top.gradients[0], head.gradient, head.fault}, {grains_, vocabulary_, writers(head)},
          groups_.tensor.index);
  launch_.all_reduce(groups_.tensor, top.gradients[0]);
  launch_("rms_norm_input_grad", {top.selected, memory_.final_norm->value, top.gradients[0]},
          {top.gradients[1]}, {epsilon_});
  add_norm_gradient(*memory_.final_norm, top.selected, top.gradients[0]);
  launch_("select_tokens_grad", {top.gradients[1], memory_.inputs[names::kLabelPlaces]},
          {temporaries_.hidden[0]});
}

void LlamaPasses::mlp_backward(const LayerWeights& weights, const LayerActivations& saved) {
  const auto& [activated, gate, up] = temporaries_.mlp;
  launch_("linear_input_grad", {temporaries_.hidden[0], weights.down->value}, {activated},
          {whole_});
  add_linear_gradient(*weights.down, temporaries_.hidden[0], saved.activated);
  launch_("swiglu_grad", {saved.gate, saved.up, activated}, {gate, up});
  add_linear_gradient(*weights.up, up, saved.middle_normed);
  add_linear_gradient(*weights.gate, gate, saved.middle_normed);
  launch_("linear_input_grad", {gate, up, weights.gate->value, weights.up->value},
          {temporaries_.hidden[1]}, {grains_});
  open_block_backward(*weights.mlp_norm, saved.middle);
}

void LlamaPasses::attention_backward(const LayerWeights& weights, const TensorView& input,
                                     const LayerActivations& saved) {
  const TensorView& limits = memory_.inputs[names::kKeyLimits];
  const auto& [attended, turned_query] = temporaries_.query;
  const auto& [turned_key, value_heads, key_heads] = temporaries_.key;
  launch_("linear_input_grad", {temporaries_.hidden[0], weights.output->value}, {attended},
          {whole_});
  add_linear_gradient(*weights.output, temporaries_.hidden[0], saved.attended);
  launch_(
      "attention_query_grad",
      {saved.query, saved.key, saved.value, limits, saved.attended, saved.normalizers, attended},
      {turned_query, temporaries_.deltas}, {head_size_});
  const int64_t grains_in_group =
      setup_.layout.grains / std::gcd(setup_.layout.grains, setup_.config.heads.key_value);
  launch_("attention_key_value_grad",
          {saved.query, saved.key, saved.value, limits, saved.normalizers, temporaries_.deltas,
           attended},
          {turned_key, value_heads},
          {head_size_, {"grains", grains_in_group / groups_.key_value.size()}});
  launch_.all_reduce(groups_.key_value, turned_key);
  launch_.all_reduce(groups_.key_value, value_heads);

  const KernelAttribute backwards = {"inverse", 1};
  const TensorView& query = attended;
  launch_("rotary", {turned_query, memory_.angles}, {query}, {backwards});
  launch_("rotary", {turned_key, memory_.angles}, {key_heads}, {backwards});
  const TensorView key = own_columns(key_heads, temporaries_.narrow[0]);
  const TensorView value = own_columns(value_heads, temporaries_.narrow[1]);
  add_linear_gradient(*weights.value, value, saved.normed);
  add_linear_gradient(*weights.key, key, saved.normed);
  add_linear_gradient(*weights.query, query, saved.normed);
  launch_("linear_input_grad",
          {query, key, value, weights.query->value, weights.key->value, weights.value->value},
          {temporaries_.hidden[1]}, {grains_});
  open_block_backward(*weights.input_norm, input);
}

TensorView LlamaPasses::own_columns(const TensorView& heads, const TensorView& narrow) {
  if (groups_.key_value.size() == 1) {
    return heads;
  }
  launch_("slice", {heads}, {narrow}, {{"dimension", 2}}, groups_.key_value.index);
  return narrow;
}

// Takes the column-parallel layers' partial input gradient back into the residual stream.
void LlamaPasses::open_block_backward(const Weight& norm, const TensorView& input) {
  const auto& [stream, normed, branch] = temporaries_.hidden;
  launch_.all_reduce(groups_.tensor, normed);
  launch_("rms_norm_input_grad", {input, norm.value, normed}, {branch}, {epsilon_});
  add_norm_gradient(norm, input, normed);
  launch_("add", {stream, branch}, {stream});
}

void LlamaPasses::add_linear_gradient(const Weight& weight, const TensorView& gradient,
                                      const TensorView& input) {
  launch_("linear_weight_grad", {gradient, input, memory_.inputs[step_names::kStepRows]},
          {weight.gradient, weight.fault}, {writers(weight)});
}

void LlamaPasses::add_norm_gradient(const Weight& weight, const TensorView& input,
                                    const TensorView& gradient) {
  launch_("rms_norm_weight_grad", {input, gradient, memory_.inputs[step_names::kStepTokens]},
          {weight.gradient, weight.fault}, {epsilon_, writers(weight)});
}

KernelAttribute LlamaPasses::writers(const Weight& weight) const {
  return {"writers", &weight == memory_.head && setup_.config.is_head_tied ? 2 : 1};
}

}  // namespace lockstep::manual
