// The MLIR behind a Graph.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include "dialects/tensor/dialect.h"
#include "frontend/graph.h"

namespace lockstep {

struct GraphIr {
  GraphIr();

  mlir::MLIRContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::SymbolTable symbols;
  // At the ends of the step's two functions.
  mlir::ImplicitLocOpBuilder micro_batch;
  mlir::ImplicitLocOpBuilder update;
};

inline mlir::Value value_of(Tensor tensor) {
  return mlir::Value::getFromOpaquePointer(tensor.value());
}

inline Tensor tensor_of(Graph& graph, mlir::Value value) {
  return {graph, value.getAsOpaquePointer()};
}

}  // namespace lockstep
