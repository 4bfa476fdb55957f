#pragma once

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/IntEqClasses.h"

#include "passes/tensor_nodes.h"
#include "passes/unpadded.h"

namespace lockstep {

// Joins the dimensions that share a slowest factor, and finds what each class allows.
class DimensionClasses {
 public:
  DimensionClasses(mlir::ModuleOp module, const mlir::SymbolTable& symbols)
      : nodes_(module, symbols) {
    unsigned count = 0;
    for (int node = 0; node < nodes_.count(); ++node) {
      first_dimension_.push_back(count);
      count += nodes_.shape(node).size();
    }
    classes_.grow(count);
    whole_.resize(count);
    fixed_size_.resize(count);
    for (mlir::Operation* op : step_ops(module)) {
      if (auto ruled = mlir::dyn_cast<dist::FactorRuleOpInterface>(op)) {
        apply(op, ruled.getFactorRule());
      } else if (mlir::isa<ls::StoreOp>(op)) {
        join(nodes_.of(op->getOperand(0)), nodes_.of(ls::accessed_global(op, symbols)));
      }
    }
    for (ls::GlobalOp global : module.getOps<ls::GlobalOp>()) {
      if (global.getRole() == ls::Role::Input || global.getRole() == ls::Role::Output) {
        const unsigned first = first_dimension_[nodes_.of(global)];
        fixed_size_.set(first, first + global.getTensorType().getRank());
      }
      if (const auto unpadded = global->getAttrOfType<mlir::DenseI64ArrayAttr>(kUnpaddedName)) {
        for (const int64_t dimension : unpadded.asArrayRef()) {
          fixed_size_.set(first_dimension_[nodes_.of(global)] + dimension);
        }
      }
      if (const std::optional<uint64_t> dimension = global.getWholeDimension()) {
        whole_.set(first_dimension_[nodes_.of(global)] + *dimension);
      }
    }
    for (unsigned dimension = 0; dimension < count; ++dimension) {
      const unsigned leader = classes_.findLeader(dimension);
      whole_[leader] = whole_[leader] || whole_[dimension];
      fixed_size_[leader] = fixed_size_[leader] || fixed_size_[dimension];
    }
  }

  bool is_whole(mlir::Value value, size_t dimension) const {
    return whole_[leader(nodes_.of(value), dimension)];
  }

  template <typename Tensor>
  llvm::SmallVector<int64_t> padded_shape(Tensor tensor, int64_t grains) const {
    const int node = nodes_.of(tensor);
    llvm::SmallVector<int64_t> shape(nodes_.shape(node));
    for (auto [dimension, size] : llvm::enumerate(shape)) {
      const unsigned group = leader(node, dimension);
      size = whole_[group] || fixed_size_[group] ? size : padded_size(size, grains);
    }
    return shape;
  }

 private:
  unsigned leader(int node, size_t dimension) const {
    return classes_.findLeader(first_dimension_[node] + dimension);
  }

  void join(int first, int second) {
    for (size_t dimension = 0; dimension < nodes_.shape(first).size(); ++dimension) {
      classes_.join(first_dimension_[first] + dimension, first_dimension_[second] + dimension);
    }
  }

  void apply(mlir::Operation* op, const dist::FactorRule& rule) {
    llvm::SmallDenseMap<int, unsigned> first_with_factor;
    for (const auto [index, tensor] : llvm::enumerate(rule.tensors())) {
      const int node = nodes_.of(dist::tensor_at(op, index));
      for (const auto [position, factors] : llvm::enumerate(tensor)) {
        const unsigned dimension = first_dimension_[node] + position;
        if (factors.empty()) {
          whole_.set(dimension);
          continue;
        }
        // A dimension with inner structure, such as heads, has no end to put zeros at.
        const dist::Factor& factor = rule.factors()[factors.front()];
        if (factor.size != nodes_.shape(node)[position] || !factor.keeps_zeros) {
          fixed_size_.set(dimension);
        }
        classes_.join(dimension,
                      first_with_factor.try_emplace(factors.front(), dimension).first->second);
      }
    }
  }

  TensorNodes nodes_;
  llvm::SmallVector<unsigned> first_dimension_;
  llvm::IntEqClasses classes_;
  llvm::BitVector whole_;
  llvm::BitVector fixed_size_;
};

}  // namespace lockstep
