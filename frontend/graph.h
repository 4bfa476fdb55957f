// One training step under construction.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "frontend/tensor.h"
#include "runtime/job/layout.h"

namespace lockstep {

class Parameter;
struct GraphIr;

class Graph {
 public:
  // The layout gives only the mesh that annotations refer to, and the rows that it takes at once.
  explicit Graph(const Layout& layout);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // Declares an int32 input with a count for each row.
  void declare_counts(const std::string& name);
  // An int32 input of [rows, row_shape...], whose first row dimension is live up to `counts`.
  Tensor row_input(const std::string& name, const std::vector<int64_t>& row_shape,
                   const std::string& counts);
  Tensor scalar_input(const std::string& name);

  Tensor weight(const Parameter& parameter);

  // While `body` runs, weights are the starting model's and get no gradient.
  void with_frozen_weights(const std::function<void()>& body);

  // Asks for the features of `tensor` to be whole on every rank.
  Tensor keep_features_whole(Tensor tensor, const std::string& cause);

  // The loss is the sum of `terms` over the step, times the scalar `weight`.
  void minimize(Tensor terms, Tensor weight);
  // Logs the sum of `terms` over the step, divided by the step's total of the counts `mean_over`.
  void report(const std::string& name, Tensor terms, const std::string& mean_over);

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

  // For the compiler; see frontend/graph_ir.h.
  GraphIr& ir() { return *ir_; }

 private:
  std::unique_ptr<GraphIr> ir_;
  const int64_t rows_;
  bool weights_are_frozen_ = false;
};

}  // namespace lockstep
