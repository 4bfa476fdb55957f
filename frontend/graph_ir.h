// The MLIR behind a Graph.
#pragma once

#include <map>

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include "dialects/tensor/dialect.h"
#include "frontend/graph.h"

namespace lockstep {

struct GraphIr {
  explicit GraphIr(ElementType precision);

  mlir::MLIRContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::SymbolTable symbols;
  // At the ends of the step's two functions.
  mlir::ImplicitLocOpBuilder micro_batch;
  mlir::ImplicitLocOpBuilder update;

  mlir::Type precision;  // Of activations.
  absl::Status misuse;   // The first.
  // The ops on parameters alone, each with its place in the model. See rowwise_op.cc.
  std::vector<std::pair<mlir::Operation*, std::string>> formulas;
  // ParameterOptions::parts, by the name of their stack.
  std::map<std::string, std::vector<std::pair<std::string, std::vector<int64_t>>>> stacks;
  std::vector<ls::TopKOp> routers;  // Of the model that is trained.
};

inline mlir::Value value_of(const Tensor& tensor) {
  return mlir::Value::getFromOpaquePointer(tensor.value());
}

inline Tensor tensor_of(Graph& graph, mlir::Value value) {
  return {graph, value.getAsOpaquePointer()};
}

// Adds a sum over the step, and the output that gets it at the update. Returns the two.
std::pair<ls::GlobalOp, ls::GlobalOp> add_step_sum(GraphIr& ir, const std::string& name,
                                                   mlir::RankedTensorType type);

// The one that knows best where the model called a function on them.
const Tensor& first_with_line(llvm::ArrayRef<Tensor> tensors);
// Its file and line, and the module that is running.
std::string place_of(const Tensor& tensor);
// Notes the error, and returns a tensor with which the model can go on to its end.
Tensor misuse(const char* function, llvm::ArrayRef<Tensor> operands, const std::string& reason);

}  // namespace lockstep
