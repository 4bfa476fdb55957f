// Of temporaries.stream, [0] carries the residual stream's gradient, [1] a block's reduced sum and
// [2] a norm's input gradient. temporaries.hidden has all tokens, where sequence parallelism
// gathers.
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
      vocabulary_("vocabulary", setup.config.vocabulary),
      block_("block", setup.job.block_tokens()) {}

void LlamaPasses::find_angles() {
  const std::vector<float>& frequencies = setup_.config.rotary_frequencies;
  launch_("rotary_angles", {memory_.inputs[names::kPositions]}, {memory_.angles},
          {{"frequencies", std::vector<double>(frequencies.begin(), frequencies.end())}});
}

void LlamaPasses::forward(Copy copy, const Slot& slot) {
  // The reference keeps nothing, so it stays in one layer's buffers, which stay in the cache.
  const bool is_policy = copy == &Weight::value;
  const auto stream = [&](size_t layer) { return is_policy ? slot.stream[layer] : slot.reference; };
  if (groups_.is_first_stage()) {
    const TensorView found = setup_.layout.sequence_parallel ? temporaries_.hidden : stream(0);
    launch_("embedding", {memory_.inputs[names::kTokenIds], memory_.embedding->*copy}, {found}, {},
            groups_.tensor);
    reduce(found, stream(0));
  }
  for (const LayerWeights& weights : memory_.layer_weights) {
    const size_t layer = &weights - memory_.layer_weights.data();
    const LayerActivations& saved = is_policy ? slot.layers[layer] : temporaries_.layer;
    attention_forward(copy, weights, stream(layer), saved);
    mlp_up(copy, weights, saved);
    close_block(saved.activated, weights.down->*copy, saved.middle, stream(layer + 1));
  }
  if (const std::optional<Residual> last = std::exchange(residual_, std::nullopt)) {
    launch_("add", {last->input, temporaries_.stream[1]}, {last->result});
  }
  if (groups_.is_last_stage()) {
    head_forward(copy, gathered(stream(slot.layers.size())));
  }
}

const TensorView& LlamaPasses::gathered(const TensorView& stream) {
  if (!setup_.layout.sequence_parallel) {
    return stream;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the arena's own view.
  }
  launch_.all_gather(groups_.tensor, {stream}, {temporaries_.hidden}, 1);
  return temporaries_.hidden;
}

void LlamaPasses::reduce(const TensorView& partial, const TensorView& stream) {
  if (setup_.layout.sequence_parallel) {
    launch_.reduce_scatter(groups_.tensor, {partial}, {stream}, 1);
  } else {
    launch_.all_reduce(groups_.tensor, {partial}, {stream});
  }
}

// The norm that starts a block, on the rank's tokens.
void LlamaPasses::open_block(const TensorView& input, const TensorView& norm,
                             const TensorView& normed) {
  const bool is_split = setup_.layout.sequence_parallel;
  const TensorView& own = is_split ? temporaries_.stream[1] : normed;
  if (const std::optional<Residual> last = std::exchange(residual_, std::nullopt)) {
    launch_("add_rms_norm", {last->input, temporaries_.stream[1], norm}, {last->result, own},
            {epsilon_});
  } else {
    launch_("rms_norm", {input, norm}, {own}, {epsilon_});
  }
  if (is_split) {
    launch_.all_gather(groups_.tensor, {temporaries_.stream[1]}, {normed}, 1);
  }
}

void LlamaPasses::attention_forward(Copy copy, const LayerWeights& weights, const TensorView& input,
                                    const LayerActivations& saved) {
  const KernelAttribute forwards = {"inverse", 0};
  open_block(input, weights.input_norm->*copy, saved.normed);
  const bool is_shared = groups_.key_value.size() > 1;
  launch_("linears", {saved.normed, weights.query->*copy, weights.key->*copy, weights.value->*copy},
          {temporaries_.query[0], is_shared ? temporaries_.narrow[0] : temporaries_.key[0],
           is_shared ? temporaries_.narrow[1] : saved.value},
          {whole_});
  launch_.all_gather(groups_.key_value, {temporaries_.narrow[0]}, {temporaries_.key[0]}, 2);
  launch_.all_gather(groups_.key_value, {temporaries_.narrow[1]}, {saved.value}, 2);
  launch_("rotary", {temporaries_.query[0], memory_.angles}, {saved.query}, {forwards});
  launch_("rotary", {temporaries_.key[0], memory_.angles}, {saved.key}, {forwards});
  launch_("attention", {saved.query, saved.key, saved.value, memory_.inputs[names::kKeyLimits]},
          {saved.attended, saved.normalizers}, {head_size_});
  close_block(saved.attended, weights.output->*copy, input, saved.middle);
}

void LlamaPasses::mlp_up(Copy copy, const LayerWeights& weights, const LayerActivations& saved) {
  open_block(saved.middle, weights.mlp_norm->*copy, saved.middle_normed);
  launch_("linears", {saved.middle_normed, weights.gate->*copy, weights.up->*copy},
          {saved.gate, saved.up}, {whole_});
  launch_("swiglu", {saved.gate, saved.up}, {saved.activated});
}

// The row-parallel layer that ends a block, and its reduction. The next block's norm adds the
// residual.
void LlamaPasses::close_block(const TensorView& input, const TensorView& weight,
                              const TensorView& residual, const TensorView& result) {
  launch_("linear", {input, weight}, {temporaries_.partial_hidden}, {grains_});
  reduce(temporaries_.partial_hidden, temporaries_.stream[1]);
  residual_ = {residual, result};
}

void LlamaPasses::head_forward(Copy copy, const TensorView& input) {
  const HeadActivations& top = memory_.top;
  const bool is_split = groups_.tensor.size() > 1;
  launch_("select_tokens", {input, memory_.inputs[names::kLabelPlaces]}, {top.selected});
  launch_("rms_norm", {top.selected, memory_.final_norm->*copy}, {top.normed}, {epsilon_});
  launch_("head_statistics", {top.normed, memory_.head->*copy, memory_.inputs[names::kLabelIds]},
          {is_split ? top.own_statistics : top.statistics}, {grains_, vocabulary_}, groups_.tensor);
  if (is_split) {
    launch_.all_gather(groups_.tensor, {top.own_statistics}, {top.statistics}, 2);
  }
  launch_("head_log_probs", {top.statistics}, {top.log_probs, top.normalizers, top.hits});
}

void LlamaPasses::backward(const Slot& slot) {
  for (size_t layer = slot.layers.size(); layer-- > 0;) {
    const LayerWeights& weights = memory_.layer_weights[layer];
    if (setup_.is_recomputed[memory_.first_layer + layer]) {
      attention_forward(&Weight::value, weights, slot.stream[layer], slot.layers[layer]);
      mlp_up(&Weight::value, weights, slot.layers[layer]);
    }
    mlp_backward(weights, slot.layers[layer]);
    attention_backward(weights, slot.stream[layer], slot.layers[layer]);
  }
  if (groups_.is_first_stage()) {
    std::vector<KernelAttribute> attributes;
    if (const std::optional<int64_t> padding = setup_.config.padding_row) {
      attributes.emplace_back("padding", *padding);
    }
    add_gradient("embedding_grad", *memory_.embedding, step_names::kStepTokens,
                 {memory_.inputs[names::kTokenIds], gathered(stream_gradient())}, attributes);
  }
}

void LlamaPasses::head_backward(const TensorView& gradient) {
  const HeadActivations& top = memory_.top;
  add_gradient("head_grad", *memory_.head, step_names::kStepBlocks,
               {top.normed, memory_.head->value, memory_.inputs[names::kLabelIds], top.normalizers,
                gradient},
               {grains_, vocabulary_, block_}, {top.partial_gradient});
  launch_.all_reduce(groups_.tensor, {top.partial_gradient}, {top.gradients[0]});
  launch_("rms_norm_input_grad", {top.selected, memory_.final_norm->value, top.gradients[0]},
          {top.gradients[1]}, {epsilon_});
  // Every rank has all labels, but under sequence parallelism the ranks' norm gradients are added.
  const bool is_split = setup_.layout.sequence_parallel;
  if (!is_split || groups_.tensor.index == 0) {
    add_gradient("rms_norm_weight_grad", *memory_.final_norm, step_names::kStepTokens,
                 {top.selected, top.gradients[0]}, {epsilon_});
  }
  launch_("select_tokens_grad", {top.gradients[1], memory_.inputs[names::kLabelPlaces]},
          {is_split ? temporaries_.hidden : stream_gradient()});
  if (is_split) {
    launch_("slice", {temporaries_.hidden}, {stream_gradient()}, {{"dimension", 1}},
            groups_.tensor);
  }
}

void LlamaPasses::mlp_backward(const LayerWeights& weights, const LayerActivations& saved) {
  const auto& [activated, gate, up] = temporaries_.mlp;
  const TensorView& result = gathered(stream_gradient());
  launch_("linear_input_grad", {result, weights.down->value}, {activated}, {whole_});
  add_linear_gradient(*weights.down, result, saved.activated);
  launch_("swiglu_grad", {saved.gate, saved.up, activated}, {gate, up});
  launch_("linear_input_grad", {gate, up, weights.gate->value, weights.up->value},
          {temporaries_.partial_hidden}, {grains_});
  open_block_backward(*weights.mlp_norm, saved.middle, [&] {
    add_linear_gradient(*weights.up, up, saved.middle_normed);
    add_linear_gradient(*weights.gate, gate, saved.middle_normed);
  });
}

void LlamaPasses::attention_backward(const LayerWeights& weights, const TensorView& input,
                                     const LayerActivations& saved) {
  const TensorView& limits = memory_.inputs[names::kKeyLimits];
  const auto& [attended, turned_query] = temporaries_.query;
  const auto& [turned_key, value_heads, key_heads] = temporaries_.key;
  const TensorView& result = gathered(stream_gradient());
  launch_("linear_input_grad", {result, weights.output->value}, {attended}, {whole_});
  add_linear_gradient(*weights.output, result, saved.attended);
  launch_(
      "attention_query_grad",
      {saved.query, saved.key, saved.value, limits, saved.attended, saved.normalizers, attended},
      {turned_query, temporaries_.deltas}, {head_size_});
  const HeadCounts heads = setup_.config.heads;
  const int64_t grains_in_group =
      grains_of_query_group(heads.query / heads.key_value,
                            setup_.layout.grains / std::gcd(setup_.layout.grains, heads.key_value),
                            setup_.job.is_exact() ? setup_.job.group<RowKeys>().blocks() : 1);
  launch_("attention_key_value_grad",
          {saved.query, saved.key, saved.value, limits, saved.normalizers, temporaries_.deltas,
           attended},
          {temporaries_.partial_key[0], temporaries_.partial_key[1]},
          {head_size_, {"grains", grains_in_group / groups_.key_value.size()}});
  launch_.all_reduce(groups_.key_value, {temporaries_.partial_key[0], temporaries_.partial_key[1]},
                     {turned_key, value_heads});

  const KernelAttribute backwards = {"inverse", 1};
  const TensorView& query = attended;
  launch_("rotary", {turned_query, memory_.angles}, {query}, {backwards});
  launch_("rotary", {turned_key, memory_.angles}, {key_heads}, {backwards});
  const TensorView key = own_columns(key_heads, temporaries_.narrow[0]);
  const TensorView value = own_columns(value_heads, temporaries_.narrow[1]);
  launch_("linear_input_grad",
          {query, key, value, weights.query->value, weights.key->value, weights.value->value},
          {temporaries_.partial_hidden}, {grains_});
  open_block_backward(*weights.input_norm, input, [&] {
    add_linear_gradient(*weights.value, value, saved.normed);
    add_linear_gradient(*weights.key, key, saved.normed);
    add_linear_gradient(*weights.query, query, saved.normed);
  });
}

TensorView LlamaPasses::own_columns(const TensorView& heads, const TensorView& narrow) {
  if (groups_.key_value.size() == 1) {
    return heads;
  }
  launch_("slice", {heads}, {narrow}, {{"dimension", 2}}, groups_.key_value);
  return narrow;
}

// Takes the column-parallel layers' partial input gradient back into the residual stream. Their
// weight gradients fill the time of its reduction.
void LlamaPasses::open_block_backward(const Weight& norm, const TensorView& input,
                                      std::function<void()> add_weight_gradients) {
  const auto& [stream, normed, branch] = temporaries_.stream;
  launch_.overlapping(std::move(add_weight_gradients));
  reduce(temporaries_.partial_hidden, normed);
  launch_("rms_norm_input_grad", {input, norm.value, normed}, {branch}, {epsilon_});
  add_gradient("rms_norm_weight_grad", norm, step_names::kStepTokens, {input, normed}, {epsilon_});
  launch_("add", {stream, branch}, {stream});
}

void LlamaPasses::add_linear_gradient(const Weight& weight, const TensorView& gradient,
                                      const TensorView& input) {
  add_gradient("linear_weight_grad", weight, step_names::kStepBlocks, {gradient, input}, {block_});
}

void LlamaPasses::add_gradient(const char* kernel, const Weight& weight, const char* contributions,
                               Launcher::Tensors inputs, std::vector<KernelAttribute> attributes,
                               Launcher::Tensors outputs) {
  if (setup_.job.is_exact()) {
    inputs.push_back(memory_.inputs[contributions]);
  }
  if (setup_.job.is_exact() && setup_.job.fp16) {
    inputs.push_back(memory_.inputs[step_names::kLossScale]);
  }
  weight.add_scale(inputs, attributes);
  const bool is_tied =
      setup_.config.is_head_tied && (&weight == memory_.head || &weight == memory_.embedding);
  attributes.emplace_back("writers", is_tied ? 2 : 1);
  outputs.insert(outputs.end(), {weight.gradient, weight.fault});
  launch_(kernel, std::move(inputs), std::move(outputs), std::move(attributes), groups_.tensor);
}

}  // namespace lockstep::manual
