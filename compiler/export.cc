// An op becomes the instruction of its own name, so a new op needs nothing here.
#include "compiler/export.h"

#include "llvm/ADT/TypeSwitch.h"

#include "common/check.h"
#include "frontend/graph_ir.h"

namespace lockstep {
namespace {

plan::Global::Role role_of(ls::GlobalOp global) {
  plan::Global::Role role{};
  LOCKSTEP_CHECK(plan::Global::Role_Parse(stringifyRole(global.getRole()).upper(), &role));
  return role;
}

plan::Buffer make_buffer(mlir::Type tensor_type, int64_t offset) {
  const auto type = mlir::cast<mlir::RankedTensorType>(tensor_type);
  plan::Buffer buffer;
  buffer.set_offset(offset);
  if (!type.getElementType().isF32()) {
    buffer.set_type(type.getElementType().isInteger(32) ? plan::Buffer::INT32
                                                        : plan::Buffer::INT64);
  }
  buffer.mutable_shape()->Assign(type.getShape().begin(), type.getShape().end());
  if (const auto live = mlir::dyn_cast_if_present<ls::LiveAttr>(type.getEncoding())) {
    buffer.set_live(live.getCounts().getValue().str());
  }
  return buffer;
}

plan::Buffer buffer_of(mlir::Value value) {
  const auto offsets =
      value.getDefiningOp()->getAttrOfType<mlir::DenseI64ArrayAttr>(ls::kOffsetsName);
  return make_buffer(value.getType(), offsets[mlir::cast<mlir::OpResult>(value).getResultNumber()]);
}

plan::Buffer buffer_of(ls::GlobalOp global) {
  return make_buffer(global.getType(),
                     global->getAttrOfType<mlir::IntegerAttr>(ls::kOffsetName).getInt());
}

// Empty for an attribute that is not a number, which no kernel reads.
llvm::SmallVector<double> numbers_in(mlir::Attribute attribute) {
  using Numbers = llvm::SmallVector<double>;
  return llvm::TypeSwitch<mlir::Attribute, Numbers>(attribute)
      .Case([](mlir::BoolAttr flag) { return Numbers{flag.getValue() ? 1.0 : 0.0}; })
      .Case([](mlir::IntegerAttr whole) { return Numbers{static_cast<double>(whole.getInt())}; })
      .Case([](mlir::FloatAttr number) { return Numbers{number.getValueAsDouble()}; })
      .Case([](mlir::DenseF32ArrayAttr list) {
        return llvm::to_vector_of<double>(list.asArrayRef());
      })
      .Default(Numbers());
}

class Exporter {
 public:
  explicit Exporter(mlir::ModuleOp module)
      : module_(module), symbols_(module), mesh_(dist::axes_named(module, dist::kMeshName)) {}

  plan::Plan run() {
    plan::Plan plan;
    plan.set_arena_bytes(module_->getAttrOfType<mlir::IntegerAttr>(ls::kArenaBytesName).getInt());
    for (const ls::GlobalOp global : module_.getOps<ls::GlobalOp>()) {
      *plan.add_globals() = export_global(global);
    }
    for (auto function : module_.getOps<mlir::func::FuncOp>()) {
      plan::Function& exported = *plan.add_functions();
      exported.set_name(function.getName().str());
      for (mlir::Operation& op : function.front().without_terminator()) {
        if (!is_free(&op)) {
          *exported.add_instructions() = export_op(&op);
        }
      }
    }
    return plan;
  }

 private:
  plan::Group group_of(const dist::AxisList& axes) const {
    plan::Group group;
    for (const dist::Axis& axis : axes) {
      const auto* whole = std::ranges::find(mesh_, axis.name, &dist::Axis::name);
      plan::Axis& exported = *group.add_axes();
      exported.set_size(axis.size);
      exported.set_stride(axis.stride * dist::shard_count(dist::AxisList(whole + 1, mesh_.end())));
    }
    return group;
  }

  plan::Global export_global(ls::GlobalOp global) const {
    plan::Global exported;
    exported.set_role(role_of(global));
    exported.set_source(global.getSource().value_or("").str());
    *exported.mutable_buffer() = buffer_of(global);
    const auto shape = global.getRealShape().value_or(global.getTensorType().getShape());
    exported.mutable_real_shape()->Assign(shape.begin(), shape.end());
    const dist::Sharding sharding = global.getSharding();
    dist::AxisList replicas = dist::subtract(mesh_, sharding.unreduced);
    for (const dist::DimensionSharding& dimension : sharding.dimensions) {
      *exported.add_splits() = group_of(dimension.axes);
      replicas = dist::subtract(replicas, dimension.axes);
    }
    *exported.mutable_replicas() = group_of(replicas);
    exported.set_mean(global.getMean() ? global.getMean()->convertToDouble() : 0);
    exported.set_deviation(global.getDeviation() ? global.getDeviation()->convertToDouble() : 0);
    exported.set_mean_over(global.getMeanOver().value_or("").str());
    return exported;
  }

  bool is_free(mlir::Operation* op) const {
    return mlir::isa<ls::LoadOp>(op) || (mlir::isa<ls::StoreOp>(op) &&
                                         buffer_of(op->getOperand(0)).offset() ==
                                             buffer_of(ls::accessed_global(op, symbols_)).offset());
  }

  void export_buffers(mlir::Operation* op, plan::Instruction& instruction) const {
    for (const mlir::Value operand :
         op->getOperands().drop_back(dist::in_place_operands(op).size())) {
      *instruction.add_inputs() = buffer_of(operand);
    }
    for (const mlir::Value result : op->getResults()) {
      *instruction.add_outputs() = buffer_of(result);
    }
    if (const ls::GlobalOp written = ls::accessed_global(op, symbols_)) {
      *instruction.add_outputs() = buffer_of(written);
    }
    if (auto writer = mlir::dyn_cast<ls::WeightGradientOpInterface>(op)) {
      *instruction.add_inputs() =
          buffer_of(symbols_.lookup<ls::GlobalOp>(writer.getContributionsAttr().getAttr()));
      plan::Buffer& word = *instruction.add_outputs();
      word = buffer_of(symbols_.lookup<ls::GlobalOp>(writer.getFaultsAttr().getAttr()));
      word.set_offset(word.offset() + *writer.getFaultIndex() * sizeof(int64_t));
      word.set_shape(0, 1);
    }
    if (const auto workspace = op->getAttrOfType<mlir::DenseI64ArrayAttr>(ls::kWorkspaceName)) {
      instruction.set_workspace_offset(workspace[0]);
      instruction.set_workspace_bytes(workspace[1]);
    }
  }

  plan::Instruction export_op(mlir::Operation* op) const {
    plan::Instruction instruction;
    instruction.set_op(mlir::isa<ls::StoreOp>(op) ? "copy" : op->getName().stripDialect().str());
    if (const auto named = mlir::dyn_cast<mlir::NameLoc>(op->getLoc())) {
      instruction.set_location(named.getName().str());
    }
    export_buffers(op, instruction);
    for (const mlir::NamedAttribute attribute : op->getAttrDictionary()) {
      const llvm::SmallVector<double> numbers = numbers_in(attribute.getValue());
      if (!numbers.empty()) {
        plan::Attribute& exported = *instruction.add_attributes();
        exported.set_name(attribute.getName().str());
        exported.mutable_values()->Assign(numbers.begin(), numbers.end());
      }
    }
    const bool is_collective = mlir::isa<dist::DistDialect>(op->getDialect());
    *instruction.mutable_group() =
        group_of(dist::axes_named(op, is_collective ? "axes" : dist::kIndexAxesName));
    *instruction.mutable_first_of() = group_of(dist::axes_named(op, dist::kFirstOfName));
    return instruction;
  }

  mlir::ModuleOp module_;
  const mlir::SymbolTable symbols_;
  const dist::AxisList mesh_;
};

}  // namespace

plan::Plan export_plan(Graph& graph) { return Exporter(*graph.ir().module).run(); }

}  // namespace lockstep
