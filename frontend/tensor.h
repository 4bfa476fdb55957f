// Tensors of one device, and the functions on them. Calling one adds an op to the step.
// functions.h has more. A misuse is reported with the line of the model that it is in.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <vector>

namespace lockstep {

class Graph;

// A handle to a value of a graph. Activations are [rows, tokens, features].
class Tensor {
 public:
  Tensor(Graph& graph, void* value) : graph_(&graph), value_(value) {}
  // Functions take tensors by value, so the last copy that a model made knows the calling line.
  Tensor(const Tensor& other, std::source_location line = std::source_location::current());
  Tensor& operator=(const Tensor& other) = default;

  Graph& graph() const { return *graph_; }
  // An mlir::Value, kept opaque so that models need no MLIR header.
  void* value() const { return value_; }
  // See unflatten(). Zero if the features are not viewed as groups.
  int64_t group_size() const { return group_size_; }
  const std::source_location& line() const { return line_; }

  // Another value of the same graph, from the same line.
  Tensor with(void* value, int64_t group_size) const;

 private:
  Graph* graph_;
  void* value_;
  int64_t group_size_ = 0;
  std::source_location line_;
};

// Element by element, on activations and parameters. Operands broadcast: see functions.h.
Tensor operator+(Tensor left, Tensor right);
Tensor operator-(Tensor left, Tensor right);
Tensor operator*(Tensor left, Tensor right);
Tensor operator/(Tensor left, Tensor right);
Tensor operator+(Tensor left, double right);
Tensor operator*(Tensor left, double right);
Tensor operator-(Tensor input);
// 1 where it holds, else 0.
Tensor operator>(Tensor left, Tensor right);
Tensor broadcast_like(Tensor scalar, Tensor model);
Tensor constant_like(double value, Tensor model);

Tensor silu(Tensor input);
// The approximation by tanh.
Tensor gelu(Tensor input);
Tensor log_sigmoid(Tensor input);
Tensor exp(Tensor input);
// ln(1 - exp(input))
Tensor log_complement(Tensor input);

// `weight` is [outputs, inputs].
Tensor linear(Tensor input, Tensor weight);
Tensor add_bias(Tensor input, Tensor bias);
Tensor embedding(Tensor ids, Tensor table);
// `padding` is nn.Embedding's padding_idx, from 0: that row gets no gradient from being looked up,
// and is zeros in a table that starts at random.
Tensor embedding(Tensor ids, Tensor table, std::optional<int64_t> padding);
// Over the last dimension, like the next one.
Tensor rms_norm(Tensor input, Tensor weight, double epsilon);
// Takes the mean off.
Tensor center(Tensor input);

// `noise` is the batch's. Without it, as in the reference model, nothing is dropped.
struct Dropout {
  std::optional<Tensor> noise;
  double probability = 0;

  bool has_valid_probability() const { return probability >= 0 && probability < 1; }
};
Tensor dropout(Tensor input, const Dropout& dropout);

// A head has two features for each frequency.
Tensor rotary_angles(Tensor positions, const std::vector<float>& frequencies);
Tensor rotary(Tensor input, Tensor angles);
// Turns neighbours, at the start of each head, and leaves the features that the angles do not
// reach.
Tensor interleaved_rotary(Tensor input, Tensor angles, int64_t head_size);

struct ScoreOptions {
  std::optional<double> scale;    // Of query · key. By default 1 / sqrt(head size).
  std::optional<int64_t> window;  // How many positions a query sees, up to its own.
  std::optional<double> cap;      // A scaled score becomes cap × tanh(score / cap).
};

// The heads lie side by side in the features. A key is seen from its own position up to its limit.
// Where a row has fewer queries than keys, they are its last tokens, and there is no gradient.
Tensor attention(Tensor query, Tensor key, Tensor value, Tensor key_limits, int64_t head_size,
                 const Dropout& dropout = {});
Tensor attention(Tensor query, Tensor key, Tensor value, Tensor key_limits, int64_t head_size,
                 const Dropout& dropout, const ScoreOptions& options);

// Picks tokens of each row by their distinct places.
Tensor select_tokens(Tensor input, Tensor places);

struct LogitOptions {
  std::optional<double> cap;          // A logit becomes cap × tanh(logit / cap),
  std::optional<double> temperature;  // and is then divided by this.
};

// log softmax(linear(hidden, weight)) at each label, without storing the logits.
Tensor label_log_probs(Tensor hidden, Tensor weight, Tensor labels);
Tensor label_log_probs(Tensor hidden, Tensor weight, Tensor labels, const LogitOptions& options);
// For a result of that: 1 where the label is the likeliest token, else 0. It has no gradient.
Tensor label_hits(Tensor log_probs);

// Sums [rows, values] over [rows, segments, 2] disjoint ranges.
Tensor segment_sum(Tensor input, Tensor ranges);
// The reverse: each value over its range, in a tensor like `model`.
Tensor segment_spread(Tensor values, Tensor ranges, Tensor model);

}  // namespace lockstep
