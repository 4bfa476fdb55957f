// A model is a tree of named modules, written for one device. The names are the checkpoint's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontend/graph.h"

namespace lockstep {

class LowRankAdapter;
class Module;

struct ParameterOptions {
  std::vector<int64_t> shape;
  // The normal distribution that it is drawn from if no checkpoint gives it.
  double mean = 0;
  double deviation = 0;
  bool decays = true;
  bool is_frozen = false;   // See Module::freeze().
  bool is_adapter = false;  // It is trained although its module is frozen.
  // It is not padded, and a sum over it is not cut into grains, so no product splits it.
  std::optional<size_t> whole_dimension;
  // Of a stack of experts: the name and shape of each matrix of one. See frontend/experts.h.
  std::vector<std::pair<std::string, std::vector<int64_t>>> parts;
};

class Parameter {
 public:
  // Along the tensor-parallel axis.
  struct Split {
    size_t dimension = 0;
    std::string cause;
  };

  // An empty `name` gives it its owner's.
  Parameter(const Module& owner, const std::string& name, ParameterOptions options);

  const std::string& name() const { return name_; }
  const ParameterOptions& options() const { return options_; }
  const std::optional<Split>& split() const { return split_; }
  void set_split(Split split) { split_ = std::move(split); }

  // See Module::freeze().
  void freeze() { options_.is_frozen = true; }
  bool is_frozen() const;
  // It becomes a parameter of `module` too, and is frozen with either.
  void share_with(const Module& module) { owners_.push_back(&module); }

 private:
  std::vector<const Module*> owners_;
  std::string name_;
  ParameterOptions options_;
  std::optional<Split> split_;
};

// What ColWiseParallel and RowWiseParallel split in a module.
struct SplittableWeight {
  std::vector<Parameter*> weights;  // One, or the parts of a fused weight.
  size_t column_dimension;
  size_t row_dimension;
  std::vector<Parameter*> biases;  // They are split with the columns.
};

// What recomputation may treat as a whole.
enum class ModuleKind { kOther, kLayer, kAttention };

// How a module is to be run, apart from its weights. None of it changes a result.
struct ModuleAnnotations {
  struct Request {
    Placement placement;
    std::string cause;
  };

  std::vector<Request> input;  // The first argument.
  std::vector<Request> output;
  bool begins_chunk = false;
  bool ends_chunk = false;
  bool is_recomputed = false;
  bool recomputes_attention = false;
};

// Children are members of their parent, and register with it. So a module never moves.
class Module {
 public:
  // The root, which has no name.
  Module() = default;
  Module(Module& parent, const std::string& name);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  // Such as "model.layers.3.mlp".
  const std::string& path() const { return path_; }
  const std::vector<Module*>& children() const { return children_; }

  virtual std::optional<SplittableWeight> splittable_weight() { return std::nullopt; }

  // Where a linear layer keeps its LoRA adapter. Null for any other module.
  virtual std::optional<LowRankAdapter>* adapter_slot() { return nullptr; }

  // Zero for any module but `Experts`.
  virtual int64_t expert_count() const { return 0; }

  virtual ModuleKind kind() const { return ModuleKind::kOther; }
  // False for a mere container.
  virtual bool is_called() const { return false; }

  // Its parameters, and its children's, keep their starting values. They get no gradient and no
  // optimizer state, and are held once, in the job's precision. Call it before the model runs.
  void freeze() { is_frozen_ = true; }
  bool is_frozen() const { return is_frozen_ || (parent_ != nullptr && parent_->is_frozen()); }

  ModuleAnnotations annotations;

 protected:
  Tensor call(Tensor input, const std::function<Tensor(Tensor)>& forward) const;
  // Annotations on the output apply to each result.
  std::vector<Tensor> call_for_several(
      Tensor input, const std::function<std::vector<Tensor>(Tensor)>& forward) const;

 private:
  const Module* parent_ = nullptr;
  bool is_frozen_ = false;
  std::string path_;
  std::vector<Module*> children_;
};

// A module that is called like a function. `Derived` has `Tensor forward(Tensor, ...) const`.
template <typename Derived>
class Layer : public Module {
 public:
  using Module::Module;

  bool is_called() const override { return true; }

  template <typename... Rest>
  Tensor operator()(Tensor input, const Rest&... rest) const {
    return call(input, [&](Tensor placed) {
      return static_cast<const Derived&>(*this).forward(placed, rest...);
    });
  }
};

}  // namespace lockstep
