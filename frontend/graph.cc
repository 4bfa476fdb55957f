#include "frontend/graph.h"

#include "common/step_names.h"
#include "frontend/graph_ir.h"
#include "frontend/module.h"

namespace lockstep {
namespace {

mlir::Location named_location(mlir::MLIRContext* context, const llvm::Twine& path) {
  return mlir::NameLoc::get(mlir::StringAttr::get(context, path));
}

mlir::ImplicitLocOpBuilder add_function(mlir::ModuleOp module, const char* name) {
  auto builder = mlir::ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto function = mlir::func::FuncOp::create(builder, name, builder.getFunctionType({}, {}));
  builder.setInsertionPointToStart(function.addEntryBlock());
  builder.setInsertionPoint(mlir::func::ReturnOp::create(builder));
  return builder;
}

mlir::ModuleOp make_module(mlir::MLIRContext& context) {
  context.loadDialect<ls::LsDialect, mlir::func::FuncDialect>();
  return mlir::ModuleOp::create(named_location(&context, "step"));
}

// The mesh leaves out axes of one rank, and so does every annotation.
dist::Sharding split_along(GraphIr& ir, size_t rank, size_t dimension, llvm::StringRef axis_name,
                           llvm::StringRef cause) {
  dist::Sharding sharding = dist::Sharding::replicated(rank);
  for (const dist::Axis& axis : dist::axes_named(*ir.module, dist::kMeshName)) {
    if (axis.name == axis_name) {
      sharding.dimensions[dimension] = {{axis}, false, ir.micro_batch.getStringAttr(cause)};
    }
  }
  return sharding;
}

ls::GlobalOp add_input(GraphIr& ir, const std::string& name, mlir::RankedTensorType type) {
  ls::GlobalOp global =
      ls::add_global(ir.symbols, named_location(&ir.context, name), name, ls::Role::Input, type);
  global.setSource(name);
  if (type.getRank() > 0) {
    global.setSharding(split_along(ir, type.getRank(), 0, step_names::kDataAxis, "the batch"));
  }
  return global;
}

ls::GlobalOp add_weight(GraphIr& ir, const std::string& symbol, ls::Role role,
                        const Parameter& parameter) {
  const ParameterOptions& options = parameter.options();
  ls::GlobalOp global =
      ls::add_global(ir.symbols, named_location(&ir.context, symbol), symbol, role,
                     mlir::RankedTensorType::get(options.shape, ir.micro_batch.getF32Type()));
  global.setSource(parameter.name());
  global.setMeanAttr(ir.micro_batch.getF64FloatAttr(options.mean));
  global.setDeviationAttr(ir.micro_batch.getF64FloatAttr(options.deviation));
  global.setDecays(options.decays && role == ls::Role::Parameter);
  if (const std::optional<Parameter::Split>& split = parameter.split()) {
    global.setSharding(split_along(ir, options.shape.size(), split->dimension,
                                   step_names::kTensorAxis, split->cause));
  }
  return global;
}

}  // namespace

GraphIr::GraphIr()
    : context(mlir::MLIRContext::Threading::DISABLED),
      module(make_module(context)),
      symbols(*module),
      micro_batch(add_function(*module, step_names::kMicroBatch)),
      update(add_function(*module, step_names::kUpdate)) {}

Graph::Graph(const Layout& layout)
    : ir_(std::make_unique<GraphIr>()), rows_(layout.data * layout.micro_batch) {
  const dist::AxisList mesh =
      dist::concatenate({}, {{ir_->update.getStringAttr(step_names::kDataAxis), layout.data},
                             {ir_->update.getStringAttr(step_names::kTensorAxis), layout.tensor}});
  dist::set_axes_named(*ir_->module, dist::kMeshName, mesh);
}

Graph::~Graph() = default;

void Graph::declare_counts(const std::string& name) {
  add_input(*ir_, name, mlir::RankedTensorType::get({rows_}, ir_->micro_batch.getI32Type()));
}

Tensor Graph::row_input(const std::string& name, const std::vector<int64_t>& row_shape,
                        const std::string& counts) {
  llvm::SmallVector<int64_t> shape = {rows_};
  llvm::append_range(shape, row_shape);
  const auto live =
      ls::LiveAttr::get(&ir_->context, mlir::FlatSymbolRefAttr::get(&ir_->context, counts));
  const auto type = mlir::RankedTensorType::get(shape, ir_->micro_batch.getI32Type(), live);
  return tensor_of(*this, ls::load(ir_->micro_batch, add_input(*ir_, name, type)));
}

Tensor Graph::scalar_input(const std::string& name) {
  const auto type = mlir::RankedTensorType::get({}, ir_->micro_batch.getF32Type());
  return tensor_of(*this, ls::load(ir_->micro_batch, add_input(*ir_, name, type)));
}

Tensor Graph::weight(const Parameter& parameter) {
  const std::string symbol = (weights_are_frozen_ ? "reference." : "") + parameter.name();
  auto global = ir_->symbols.lookup<ls::GlobalOp>(symbol);
  if (!global) {
    global = add_weight(*ir_, symbol, weights_are_frozen_ ? ls::Role::Frozen : ls::Role::Parameter,
                        parameter);
  }
  return tensor_of(*this, ls::load(ir_->micro_batch, global));
}

void Graph::with_frozen_weights(const std::function<void()>& body) {
  const bool outer = std::exchange(weights_are_frozen_, true);
  body();
  weights_are_frozen_ = outer;
}

Tensor Graph::keep_features_whole(Tensor tensor, const std::string& cause) {
  dist::Sharding sharding = dist::Sharding::open(dist::shape_of(value_of(tensor)).size());
  sharding.dimensions.back() = {{}, false, ir_->micro_batch.getStringAttr(cause)};
  return tensor_of(*this, dist::ConstrainOp::create(
                              ir_->micro_batch, value_of(tensor).getType(), value_of(tensor),
                              dist::ShardingAttr::get(&ir_->context, sharding)));
}

void Graph::minimize(Tensor terms, Tensor weight) {
  const Tensor weights = broadcast_like(weight, terms);
  ls::MinimizeOp::create(ir_->micro_batch, value_of(terms), value_of(weights));
}

void Graph::report(const std::string& name, Tensor terms, const std::string& mean_over) {
  const mlir::Location location = named_location(&ir_->context, name);
  const mlir::RankedTensorType type = ls::wide_sum_type(&ir_->context);
  const ls::GlobalOp sum =
      ls::add_global(ir_->symbols, location, "sum." + name, ls::Role::Sum, type);
  const mlir::Value earlier = ls::load(ir_->micro_batch, sum);
  ls::store(ir_->micro_batch,
            ls::create<ls::AccumulateSumOp>(ir_->micro_batch, type, {value_of(terms), earlier}),
            sum);

  ls::GlobalOp output =
      ls::add_global(ir_->symbols, location, "output." + name, ls::Role::Output, type);
  output.setSource(name);
  output.setMeanOver(mean_over);
  ir_->update.setLoc(location);
  ls::store(ir_->update, ls::load(ir_->update, sum), output);
  ls::clear(ir_->update, sum);
}

Graph::Scope::Scope(Graph& graph, const std::string& path)
    : graph_(graph), outer_location_(graph.ir_->micro_batch.getLoc().getAsOpaquePointer()) {
  const char* prefix = graph.weights_are_frozen_ ? "reference." : "";
  graph.ir_->micro_batch.setLoc(named_location(&graph.ir_->context, prefix + path));
}

Graph::Scope::~Scope() {
  graph_.ir_->micro_batch.setLoc(mlir::Location::getFromOpaquePointer(outer_location_));
}

}  // namespace lockstep
