#include "frontend/module.h"

#include <algorithm>

namespace lockstep {
namespace {

std::string path_in(const Module& parent, const std::string& name) {
  return parent.path().empty() ? name : parent.path() + "." + name;
}

Tensor annotate(Tensor tensor, const std::vector<ModuleAnnotations::Request>& requests) {
  for (const auto& [placement, cause] : requests) {
    tensor = tensor.graph().place(tensor, placement, cause);
  }
  return tensor;
}

}  // namespace

Parameter::Parameter(const Module& owner, const std::string& name, ParameterOptions options)
    : owners_{&owner},
      name_(name.empty() ? owner.path() : path_in(owner, name)),
      options_(std::move(options)) {}

bool Parameter::is_frozen() const {
  return options_.is_frozen ||
         (!options_.is_adapter && std::ranges::any_of(owners_, &Module::is_frozen));
}

Module::Module(Module& parent, const std::string& name)
    : parent_(&parent), path_(path_in(parent, name)) {
  parent.children_.push_back(this);
}

Tensor Module::call(Tensor input, const std::function<Tensor(Tensor)>& forward) const {
  return call_for_several(input, [&](Tensor placed) { return std::vector{forward(placed)}; })
      .front();
}

std::vector<Tensor> Module::call_for_several(
    Tensor input, const std::function<std::vector<Tensor>(Tensor)>& forward) const {
  Graph& graph = input.graph();
  const Graph::Scope scope(graph, path_);
  if (annotations.begins_chunk) {
    graph.begin_next_chunk();
  }
  const bool outer = graph.recomputes_attention;
  graph.recomputes_attention |= annotations.recomputes_attention;
  std::vector<Tensor> outputs;
  const auto body = [&] {
    outputs = forward(annotate(input, annotations.input));
    for (Tensor& output : outputs) {
      // For messages, a result is from the line that called the module.
      output = annotate(input.with(output.value(), output.group_size()), annotations.output);
    }
    return outputs.front();
  };
  annotations.is_recomputed ? graph.recomputed(body) : body();
  graph.recomputes_attention = outer;
  if (annotations.ends_chunk) {
    graph.begin_next_chunk();
  }
  return outputs;
}

}  // namespace lockstep
