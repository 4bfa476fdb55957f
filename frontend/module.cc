#include "frontend/module.h"

namespace lockstep {
namespace {

std::string path_in(const Module& parent, const std::string& name) {
  return parent.path().empty() ? name : parent.path() + "." + name;
}

Tensor annotate(Tensor tensor, const std::string& cause) {
  return cause.empty() ? tensor : tensor.graph().keep_features_whole(tensor, cause);
}

}  // namespace

Parameter::Parameter(const Module& owner, const std::string& name, ParameterOptions options)
    : name_(path_in(owner, name)), options_(std::move(options)) {}

Module::Module(Module& parent, const std::string& name) : path_(path_in(parent, name)) {
  parent.children_.push_back(this);
}

Tensor Module::annotate_input(Tensor input) const { return annotate(input, whole_input_cause_); }
Tensor Module::annotate_output(Tensor output) const {
  return annotate(output, whole_output_cause_);
}

}  // namespace lockstep
