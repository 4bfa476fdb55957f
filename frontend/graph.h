// One training step under construction.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/element_type.h"
#include "frontend/tensor.h"
#include "runtime/job/layout.h"

namespace lockstep {

class Parameter;
struct GraphIr;

// What an annotation asks of an activation on the tensor-parallel axis.
struct Placement {
  enum Kind { kReplicated, kSplit, kTokensWhole, kFeaturesWhole };

  Kind kind = kReplicated;
  size_t dimension = 0;  // That is split.
};

// For each token, sums over the routed layers.
struct RouterTotals {
  Tensor probabilities;
  Tensor choices;  // How often it chose each expert.
  int64_t layers = 0;
  int64_t choices_a_token = 0;
};

class Graph {
 public:
  // The layout gives only the mesh that annotations refer to, and the rows that it takes at once.
  explicit Graph(const Layout& layout, ElementType precision = ElementType::kFloat32);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // Declares an int32 input with a count for each row.
  void declare_counts(const std::string& name);
  // An int32 input of [rows, row_shape...], whose first row dimension is live up to `counts`.
  Tensor row_input(const std::string& name, const std::vector<int64_t>& row_shape,
                   const std::string& counts);
  Tensor float_row_input(const std::string& name, const std::vector<int64_t>& row_shape,
                         const std::string& counts);
  Tensor scalar_input(const std::string& name);

  Tensor weight(const Parameter& parameter,
                std::source_location line = std::source_location::current());

  // While `body` runs, weights are the starting model's and get no gradient. It is a pass of its
  // own through the pipeline.
  void with_reference_weights(const std::function<void()>& body);
  bool uses_reference() const { return uses_reference_; }
  // Its earlier name, which released programs use.
  void with_frozen_weights(const std::function<void()>& body) { with_reference_weights(body); }

  // `cause` names the annotation in remarks. One that does not fit is noted in `misfit`.
  Tensor place(Tensor tensor, Placement placement, const std::string& cause);
  absl::Status misfit;

  // Gives each context rank its blocks of an input of tokens or labels. All else follows from that.
  Tensor share_blocks(Tensor input);

  // Later ops belong to the pipeline's next chunk.
  void begin_next_chunk();
  // The backward pass computes again what the ops of `body` made, instead of keeping it.
  Tensor recomputed(const std::function<Tensor()>& body);
  // While it is set, every attention is recomputed.
  bool recomputes_attention = false;

  // Adds to the loss the sum of `terms` over the step, times the scalar `weight`.
  void minimize(Tensor terms, Tensor weight);
  // Logs the sum of `terms` over the step, divided by the step's total of the counts `mean_over`.
  void report(const std::string& name, Tensor terms, const std::string& mean_over);

  // Whether `terms` is [rows, n], with as many in each row as the input `counts` says.
  static bool has_one_for_each(Tensor terms, const std::string& counts);

  // Hands pairs of values back to the trainer, each at its place among the step's. Call it once.
  void record(Tensor first, Tensor second, Tensor places);
  // The same with room for `count` pairs.
  void record(Tensor first, Tensor second, Tensor places, int64_t count);

  // Every head divides its logits by this, besides any temperature of its own.
  double temperature = 1;
  // For a step that trains nothing: every weight is held only in the job's precision.
  bool freezes_weights = false;
  // For a sampler, whose few tokens are not worth splitting: place() leaves tensors as they are.
  bool ignores_placements = false;

  // That of the trained model's batch, for a dropout that the model itself knows nothing of.
  std::optional<Tensor> noise;
  // Of the model that is trained, once it has routed tokens to experts.
  std::optional<RouterTotals> router_totals;
  // Another number at each call, and the same ones on every layout.
  int64_t next_dropout_site() { return dropout_sites_++; }

  // Gives new ops the location `path` for as long as it lives.
  class Scope {
   public:
    Scope(Graph& graph, const std::string& path);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Graph& graph_;
    const void* outer_location_;
  };

  // Ends the step. It fails with the first misuse of a function, if there was one.
  absl::Status finish();

  // For the compiler; see frontend/graph_ir.h.
  GraphIr& ir() { return *ir_; }

 private:
  void begin_section();

  std::unique_ptr<GraphIr> ir_;
  const int64_t rows_;
  bool uses_reference_ = false;
  int64_t chunk_ = 0;
  bool is_recomputed_ = false;
  int64_t sections_ = 0;
  int64_t dropout_sites_ = 0;
};

}  // namespace lockstep
