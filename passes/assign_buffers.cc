#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_ASSIGNBUFFERSPASS
#include "passes/passes.h.inc"

namespace {

// Memory for a value and its in-place versions, or for a workspace. Times count ops, and a buffer
// is live through both ends, so no result overlaps an operand.
struct Buffer {
  int64_t bytes = 0;
  int64_t first_time = 0;
  int64_t last_time = 0;
  int64_t offset = 0;
  bool is_global = false;

  int64_t end() const { return offset + round_up(bytes, kBufferAlignment); }
};

// Largest first, each at the lowest offset that is free for its whole life. Returns the end.
int64_t place(std::vector<Buffer>& buffers, int64_t start) {
  auto waiting = llvm::filter_to_vector(llvm::make_pointer_range(buffers),
                                        [](const Buffer* buffer) { return !buffer->is_global; });
  // Ties go by position, so that the plan is the same from every build.
  std::ranges::sort(waiting, {},
                    [](const Buffer* buffer) { return std::pair(-buffer->bytes, buffer); });
  std::vector<const Buffer*> by_offset;
  int64_t end = start;
  for (Buffer* buffer : waiting) {
    buffer->offset = start;
    for (const Buffer* other : by_offset) {
      if (other->offset >= buffer->end()) {
        break;
      }
      if (other->first_time <= buffer->last_time && buffer->first_time <= other->last_time) {
        buffer->offset = std::max(buffer->offset, other->end());
      }
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, buffer->offset, {}, &Buffer::offset),
                     buffer);
    end = std::max(end, buffer->end());
  }
  return end;
}

class FunctionMemory {
 public:
  FunctionMemory(mlir::func::FuncOp function, const mlir::SymbolTable& symbols)
      : function_(function) {
    for (const auto [time, op] : llvm::enumerate(function.getOps())) {
      visit(&op, static_cast<int64_t>(time), symbols);
    }
  }

  // Returns the end of the function's memory.
  int64_t assign(int64_t start) {
    const int64_t end = place(buffers_, start);
    mlir::Builder builder(function_);
    for (mlir::Operation& op : function_.getOps()) {
      const auto offset_of = [&](mlir::Value value) { return buffers_[of_value_[value]].offset; };
      if (op.getNumResults() > 0) {
        op.setAttr(ls::kOffsetsName,
                   builder.getDenseI64ArrayAttr(llvm::map_to_vector(op.getResults(), offset_of)));
      }
    }
    for (const auto [op, index] : workspaces_) {
      op->setAttr(ls::kWorkspaceName,
                  builder.getDenseI64ArrayAttr({buffers_[index].offset, buffers_[index].bytes}));
    }
    return end;
  }

 private:
  size_t add(const Buffer& buffer) {
    buffers_.push_back(buffer);
    return buffers_.size() - 1;
  }

  void visit(mlir::Operation* op, int64_t time, const mlir::SymbolTable& symbols) {
    if (mlir::isa<ls::LoadOp>(op)) {
      const auto offset =
          ls::accessed_global(op, symbols)->getAttrOfType<mlir::IntegerAttr>(ls::kOffsetName);
      of_value_[op->getResult(0)] = add({.offset = offset.getInt(), .is_global = true});
    }
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      const size_t index = of_value_.at(operand.get());
      buffers_[index].last_time = time;
      if (const mlir::Value result = dist::in_place_result(operand)) {
        of_value_[result] = index;
      }
    }
    for (const mlir::Value result : op->getResults()) {
      if (!of_value_.contains(result)) {
        of_value_[result] = add({dist::byte_size(result.getType()), time, time});
      }
    }
    if (auto with_workspace = mlir::dyn_cast<dist::WorkspaceOpInterface>(op)) {
      workspaces_.emplace_back(op, add({with_workspace.getWorkspaceBytes(), time, time}));
    }
  }

  mlir::func::FuncOp function_;
  std::vector<Buffer> buffers_;
  llvm::DenseMap<mlir::Value, size_t> of_value_;
  llvm::SmallVector<std::pair<mlir::Operation*, size_t>> workspaces_;
};

struct AssignBuffers : impl::AssignBuffersPassBase<AssignBuffers> {
  void runOnOperation() override {
    mlir::ModuleOp module = getOperation();
    for (mlir::Operation* op : step_ops(module)) {
      if (op->hasAttr(dist::kShardingsName)) {
        op->emitOpError("still has the shape of one device; run dist-localize first");
        signalPassFailure();
        return;
      }
    }
    mlir::Builder builder(module);
    int64_t globals_end = 0;
    for (ls::GlobalOp global : module.getOps<ls::GlobalOp>()) {
      global->setAttr(ls::kOffsetName, builder.getI64IntegerAttr(globals_end));
      globals_end += round_up(dist::byte_size(global.getType()), kBufferAlignment);
    }
    const mlir::SymbolTable symbols(module);
    int64_t end = globals_end;
    for (auto function : module.getOps<mlir::func::FuncOp>()) {
      end = std::max(end, FunctionMemory(function, symbols).assign(globals_end));
    }
    module->setAttr(ls::kArenaBytesName, builder.getI64IntegerAttr(end));
  }
};

}  // namespace
}  // namespace lockstep
