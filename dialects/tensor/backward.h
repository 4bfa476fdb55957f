// What a gradient rule may ask of the autodiff pass.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/IR/Builders.h"

namespace lockstep::ls {

class Backward {
 public:
  virtual ~Backward() = default;

  // Places ops at the end of the backward pass, with the forward op's location.
  virtual mlir::ImplicitLocOpBuilder& builder() = 0;

  // Whether `value` depends on a parameter.
  virtual bool is_trained(mlir::Value value) const = 0;

  // Adds make() to the gradient of `activation`. It is called only if that depends on a parameter.
  virtual void add(mlir::Value activation, llvm::function_ref<mlir::Value()> make) = 0;

  // `make` takes the gradient's running sum and builds a WeightGradientOpInterface op on it. It is
  // called only if `weight` is trained.
  virtual void accumulate(mlir::Value weight,
                          llvm::function_ref<mlir::Operation*(mlir::Value sum)> make) = 0;

  // Reports that the rule cannot serve this use of its op.
  virtual void fail(const llvm::Twine& message) = 0;
};

}  // namespace lockstep::ls
