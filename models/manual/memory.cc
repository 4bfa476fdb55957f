#include "models/manual/memory.h"

#include "common/numerics.h"
#include "common/step_names.h"

namespace lockstep::manual {
namespace {

namespace names = batch_names;

constexpr ElementType kFloat = ElementType::kFloat32;
constexpr ElementType kIndex = ElementType::kInt32;
constexpr ElementType kWord = ElementType::kInt64;

constexpr int kReplicated = -1;
constexpr int64_t kWeightsPerLayer = 9;
constexpr size_t kPairValues = 64;

// `count` words of a larger buffer.
TensorView words_of(const TensorView& words, int64_t first, int64_t count) {
  return {words.data != nullptr ? words.data + first * sizeof(int64_t) : nullptr, kWord, {count}};
}

}  // namespace

Memory::Memory(const Setup& setup, const Groups& groups, std::byte* arena)
    : setup_(setup), groups_(groups), batch_(batch_shape(setup.job, setup.layout)), arena_(arena) {
  lay_out_inputs_and_outputs();
  lay_out_weights();
  lay_out_activations();
  lay_out_head();
  const int64_t grains = setup.layout.grains / setup.layout.tensor;
  const TensorView space = take(
      kIndex, {std::max({head_workspace_bytes(batch_.row_length, setup.config.hidden_size, grains),
                         reduction_workspace_bytes(kReductionPieceElements, 8, groups.world.size()),
                         temporaries.key[0].bytes(), top.statistics.bytes()}) /
               4});
  workspace = std::span(space.data, arena != nullptr ? space.bytes() : 0);
}

TensorView Memory::take(ElementType type, Shape shape, const char* counts) {
  const TensorView view = {arena_ != nullptr ? arena_ + used_ : nullptr, type, std::move(shape),
                           counts != nullptr ? inputs.live_counts(counts, batch_.rows) : nullptr};
  used_ += round_up(view.bytes(), kBufferAlignment);
  return view;
}

TensorView Memory::per_token(int64_t width, const char* counts) {
  return take(kFloat, {batch_.rows, batch_.row_length, width}, counts);
}

const Weight* Memory::add_weight(const std::string& name, const Shape& real_shape,
                                 int split_dimension, bool is_padded) {
  const bool is_split = split_dimension != kReplicated;
  Shape shape = real_shape;
  Shape origin(shape.size(), 0);
  if (is_split) {
    int64_t& size = shape[split_dimension];
    size = (is_padded ? padded_size(size, setup_.layout.grains) : size) / groups_.tensor.size();
    origin[split_dimension] = groups_.tensor.index * size;
  }
  const bool is_norm = shape.size() == 1;
  const auto add = [&](StateRole role) {
    const bool is_gradient = role == StateRole::kGradient;
    const bool is_owner =
        (is_split || groups_.tensor.index == 0) && (is_gradient || groups_.data.index == 0);
    state.push_back({role, name + ".weight", real_shape, origin,
                     take(is_gradient ? kWord : kFloat, shape), is_owner, is_norm ? 1.0 : 0.0,
                     is_norm ? 0.0 : setup_.config.initializer_range});
    return state.back().view;
  };
  return &weights.emplace_back(
      Weight{.value = add(StateRole::kParameter),
             .reference = setup_.job.reference_free ? TensorView() : add(StateRole::kFrozen),
             .gradient = add(StateRole::kGradient),
             .first_moment = add(StateRole::kFirstMoment),
             .second_moment = add(StateRole::kSecondMoment),
             .fault = words_of(outputs.faults, std::ssize(weights), 1),
             .is_split = is_split,
             .decays = !is_norm});
}

void Memory::lay_out_weights() {
  const llama::Config& config = setup_.config;
  const int64_t hidden = config.hidden_size;
  const int64_t mlp = config.intermediate_size;
  outputs.faults = take(kWord, {config.layers * kWeightsPerLayer + (config.is_head_tied ? 2 : 3)});
  embedding = add_weight("model.embed_tokens", {config.vocabulary, hidden}, 0, true);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = absl::StrCat("model.layers.", layer, ".");
    layer_weights.push_back(
        {add_weight(prefix + "input_layernorm", {hidden}, kReplicated, false),
         add_weight(prefix + "self_attn.q_proj", {config.query_width(), hidden}, 0, false),
         add_weight(prefix + "self_attn.k_proj", {config.key_width(), hidden}, 0, false),
         add_weight(prefix + "self_attn.v_proj", {config.key_width(), hidden}, 0, false),
         add_weight(prefix + "self_attn.o_proj", {hidden, config.query_width()}, 1, false),
         add_weight(prefix + "post_attention_layernorm", {hidden}, kReplicated, false),
         add_weight(prefix + "mlp.gate_proj", {mlp, hidden}, 0, true),
         add_weight(prefix + "mlp.up_proj", {mlp, hidden}, 0, true),
         add_weight(prefix + "mlp.down_proj", {hidden, mlp}, 1, true)});
  }
  final_norm = add_weight("model.norm", {hidden}, kReplicated, false);
  head =
      config.is_head_tied ? embedding : add_weight("lm_head", {config.vocabulary, hidden}, 0, true);
}

void Memory::lay_out_inputs_and_outputs() {
  for (const char* name : {names::kTokenCounts, names::kLabelCounts, names::kPairCounts}) {
    inputs.add(name, take(kIndex, {batch_.rows}));
  }
  for (const char* name : {names::kTokenIds, names::kPositions, names::kKeyLimits}) {
    inputs.add(name, take(kIndex, {batch_.rows, batch_.row_length}, names::kTokenCounts));
  }
  for (const char* name : {names::kLabelPlaces, names::kLabelIds}) {
    inputs.add(name, take(kIndex, {batch_.rows, batch_.row_length}, names::kLabelCounts));
  }
  for (const char* name : {names::kChosenRanges, names::kRejectedRanges}) {
    inputs.add(name, take(kIndex, {batch_.rows, batch_.most_pairs, 2}, names::kPairCounts));
  }
  for (const char* name :
       {names::kPairWeight, names::kPairsPerChosenToken, step_names::kLearningRate}) {
    inputs.add(name, take(kFloat, {}));
  }
  for (const char* name :
       {step_names::kStepRows, step_names::kStepTokens, step_names::kStepHeadChunks}) {
    inputs.add(name, take(kWord, {}));
  }
  inputs.add(step_names::kUpdateNumber, take(kIndex, {}));

  metric_sums = take(kWord, {std::ssize(kMetricNames) * kWideSumWords});
  for (const char* name : kMetricNames) {
    const int64_t first = std::ssize(outputs.metrics) * kWideSumWords;
    outputs.metrics.push_back(
        {name, names::kPairCounts, words_of(metric_sums, first, kWideSumWords)});
  }
  gradient_squares = take(kWord, {kWideSumWords});
  outputs.gradient_norm = take(kFloat, {});
  clip_scale = take(kFloat, {});
}

void Memory::lay_out_activations() {
  const llama::Config& config = setup_.config;
  const int64_t hidden = config.hidden_size;
  const int64_t heads = config.heads.query / groups_.tensor.size();
  const int64_t query = heads * config.head_size;
  const int64_t narrow = config.key_width() / groups_.tensor.size();
  const int64_t key = narrow * groups_.key_value.size();
  const int64_t mlp = layer_weights.front().gate->value.shape[0];
  angles = per_token(config.head_size);
  embedded = per_token(hidden);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    layers.push_back({.normed = per_token(hidden),
                      .query = per_token(query),
                      .key = per_token(key),
                      .value = per_token(key),
                      .attended = per_token(query),
                      .normalizers = per_token(heads),
                      .middle = per_token(hidden),
                      .middle_normed = per_token(hidden),
                      .gate = per_token(mlp),
                      .up = per_token(mlp),
                      .activated = per_token(mlp),
                      .result = per_token(hidden)});
  }
  std::ranges::generate(temporaries.hidden, [&] { return per_token(hidden); });
  std::ranges::generate(temporaries.query, [&] { return per_token(query); });
  std::ranges::generate(temporaries.key, [&] { return per_token(key); });
  std::ranges::generate(temporaries.narrow, [&] { return per_token(narrow); });
  std::ranges::generate(temporaries.mlp, [&] { return per_token(mlp); });
  temporaries.deltas = per_token(heads);
}

void Memory::lay_out_head() {
  const auto features = [&] { return per_token(setup_.config.hidden_size, names::kLabelCounts); };
  const auto scalars = [&] {
    return take(kFloat, {batch_.rows, batch_.row_length}, names::kLabelCounts);
  };
  const int64_t statistics = setup_.layout.grains * kHeadStatistics;
  top = {.selected = features(),
         .normed = features(),
         .own_statistics = per_token(statistics / groups_.tensor.size(), names::kLabelCounts),
         .statistics = per_token(statistics, names::kLabelCounts),
         .log_probs = scalars(),
         .normalizers = scalars(),
         .log_prob_gradients = {scalars(), scalars()},
         .gradients = {features(), features()}};
  std::generate_n(std::back_inserter(pair_values), kPairValues, [&] {
    return take(kFloat, {batch_.rows, batch_.most_pairs}, names::kPairCounts);
  });
}

}  // namespace lockstep::manual
