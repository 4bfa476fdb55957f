// Every buffer of one rank, laid out by hand in its arena.
#pragma once

#include <deque>

#include "models/llama/config.h"
#include "models/manual/launcher.h"
#include "runtime/train/preference_batch.h"
#include "runtime/train/step_buffers.h"

namespace lockstep::manual {

struct Setup {
  Job job;
  Layout layout;
  llama::Config config;
};

// A rank's shard of one parameter, with all that goes with it.
struct Weight {
  TensorView value, reference, gradient, first_moment, second_moment;
  TensorView fault;
  bool is_split = false;
  bool decays = false;
};

struct LayerWeights {
  const Weight *input_norm, *query, *key, *value, *output, *mlp_norm, *gate, *up, *down;
};

// What a layer's forward pass keeps for its backward pass. The last is its result.
struct LayerActivations {
  TensorView normed, query, key, value, attended, normalizers;
  TensorView middle, middle_normed, gate, up, activated, result;
};

// Buffers that every layer reuses. `narrow` ones have the rank's columns of K and V, which may be
// less than a head.
struct Temporaries {
  TensorView hidden[3], query[2], key[3], narrow[2], mlp[3], deltas;
};

struct HeadActivations {
  TensorView selected, normed, own_statistics, statistics, log_probs, normalizers;
  TensorView log_prob_gradients[2], gradients[2];
};

inline constexpr const char* kMetricNames[] = {
    "loss",         "rewards/chosen", "rewards/rejected", "rewards/margins", "rewards/accuracies",
    "logps/chosen", "logps/rejected"};

class Memory {
 public:
  // With a null `arena` it only measures.
  Memory(const Setup& setup, const Groups& groups, std::byte* arena);

  int64_t bytes() const { return used_; }

  std::vector<StateTensor> state;
  std::deque<Weight> weights;  // In the order of their first use.
  const Weight *embedding, *final_norm, *head;
  std::vector<LayerWeights> layer_weights;

  StepInputs inputs;
  StepOutputs outputs;
  TensorView metric_sums, gradient_squares, clip_scale;

  TensorView angles, embedded;
  std::vector<LayerActivations> layers;
  Temporaries temporaries;
  HeadActivations top;
  std::vector<TensorView> pair_values;  // A pool for the loss.
  std::span<std::byte> workspace;

 private:
  TensorView take(ElementType type, Shape shape, const char* counts = nullptr);
  TensorView per_token(int64_t width, const char* counts = batch_names::kTokenCounts);
  const Weight* add_weight(const std::string& name, const Shape& real_shape, int split_dimension,
                           bool is_padded);
  void lay_out_weights();
  void lay_out_inputs_and_outputs();
  void lay_out_activations();
  void lay_out_head();

  const Setup& setup_;
  const Groups& groups_;
  const BatchShape batch_;
  std::byte* const arena_;
  int64_t used_ = 0;
};

}  // namespace lockstep::manual
