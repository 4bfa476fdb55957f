#include "frontend/graph.h"

#include "absl/strings/str_join.h"

#include "common/step_names.h"
#include "frontend/graph_ir.h"
#include "frontend/module.h"

namespace lockstep {
namespace {

mlir::Location named_location(mlir::MLIRContext* context, const llvm::Twine& path) {
  return mlir::NameLoc::get(mlir::StringAttr::get(context, path));
}

mlir::ModuleOp make_module(mlir::MLIRContext& context) {
  context.loadDialect<ls::LsDialect, mlir::func::FuncDialect>();
  return mlir::ModuleOp::create(named_location(&context, "step"));
}

mlir::Type float_type(mlir::Builder builder, ElementType type) {
  if (type == ElementType::kFloat32) {
    return builder.getF32Type();
  }
  return type == ElementType::kBfloat16 ? mlir::Type(builder.getBF16Type()) : builder.getF16Type();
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

// A plan says nothing about the data and context axes, which split every activation.
dist::Sharding split_of_batch(GraphIr& ir, mlir::Value tensor) {
  const size_t rank = dist::shape_of(tensor).size();
  dist::Sharding sharding = split_along(ir, rank, 0, step_names::kDataAxis, "the batch");
  if (ls::has_blocks(tensor.getType())) {
    sharding.dimensions[1] =
        split_along(ir, 1, 0, step_names::kContextAxis, "context_parallel_degree").dimensions[0];
  }
  return sharding;
}

dist::Sharding sharding_for(GraphIr& ir, mlir::Value tensor, Placement placement,
                            llvm::StringRef cause) {
  dist::Sharding sharding = split_of_batch(ir, tensor);
  if (placement.kind == Placement::kTokensWhole || placement.kind == Placement::kFeaturesWhole) {
    const size_t rank = sharding.dimensions.size();
    const size_t whole = placement.kind == Placement::kTokensWhole ? 1 : rank - 1;
    dist::Sharding open = dist::Sharding::open(rank);
    open.dimensions[whole] = {sharding.dimensions[whole].axes, false,
                              ir.micro_batch.getStringAttr(cause)};
    return open;
  }
  const dist::DimensionSharding split =
      split_along(ir, 1, 0, step_names::kTensorAxis, cause).dimensions[0];
  if (placement.kind == Placement::kSplit && !split.axes.empty()) {
    dist::DimensionSharding& dimension = sharding.dimensions[placement.dimension];
    dimension = {dist::concatenate(dimension.axes, split.axes), false, split.cause};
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

mlir::Value load_rows(GraphIr& ir, const std::string& name, int64_t rows,
                      llvm::ArrayRef<int64_t> row_shape, const std::string& counts,
                      mlir::Type element) {
  llvm::SmallVector<int64_t> shape = {rows};
  llvm::append_range(shape, row_shape);
  const auto live =
      ls::LiveAttr::get(&ir.context, mlir::FlatSymbolRefAttr::get(&ir.context, counts), {}, {});
  return ls::load(ir.micro_batch,
                  add_input(ir, name, mlir::RankedTensorType::get(shape, element, live)));
}

// Adds `terms` to a sum over the step by an `Op`. Returns the sum, and the output that gets it.
template <typename Op>
std::pair<ls::GlobalOp, ls::GlobalOp> sum_over_step(GraphIr& ir, const std::string& name,
                                                    mlir::RankedTensorType type,
                                                    llvm::SmallVector<mlir::Value> terms) {
  const auto [sum, output] = add_step_sum(ir, name, type);
  terms.push_back(ls::load(ir.micro_batch, sum));
  ls::store(ir.micro_batch, ls::create<Op>(ir.micro_batch, type, terms), sum);
  return {sum, output};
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
  global.setWholeDimension(options.whole_dimension);
  ir.stacks[parameter.name()] = options.parts;
  if (const std::optional<Parameter::Split>& split = parameter.split()) {
    global.setSharding(split_along(ir, options.shape.size(), split->dimension,
                                   step_names::kTensorAxis, split->cause));
  }
  return global;
}

}  // namespace

std::pair<ls::GlobalOp, ls::GlobalOp> add_step_sum(GraphIr& ir, const std::string& name,
                                                   mlir::RankedTensorType type) {
  const mlir::Location location = named_location(&ir.context, name);
  const ls::GlobalOp sum = ls::add_global(ir.symbols, location, "sum." + name, ls::Role::Sum, type);
  ls::GlobalOp output =
      ls::add_global(ir.symbols, location, "output." + name, ls::Role::Output, type);
  output.setSource(name);
  ir.update.setLoc(location);
  ls::store(ir.update, ls::load(ir.update, sum), output);
  ls::clear(ir.update, sum);
  return {sum, output};
}

GraphIr::GraphIr(ElementType precision)
    : context(mlir::MLIRContext::Threading::DISABLED),
      module(make_module(context)),
      symbols(*module),
      micro_batch(ls::add_function(*module, module->getLoc(), step_names::kMicroBatch)),
      update(ls::add_function(*module, module->getLoc(), step_names::kUpdate)),
      precision(float_type(mlir::Builder(&context), precision)) {}

Graph::Graph(const Layout& layout, ElementType precision)
    : ir_(std::make_unique<GraphIr>(precision)), rows_(layout.data * layout.micro_batch) {
  const dist::AxisList mesh =
      dist::concatenate({}, {{ir_->update.getStringAttr(step_names::kDataAxis), layout.data},
                             {ir_->update.getStringAttr(step_names::kContextAxis), layout.context},
                             {ir_->update.getStringAttr(step_names::kTensorAxis), layout.tensor}});
  dist::set_axes_named(*ir_->module, dist::kMeshName, mesh);
}

Graph::~Graph() = default;

void Graph::declare_counts(const std::string& name) {
  add_input(*ir_, name, mlir::RankedTensorType::get({rows_}, ir_->micro_batch.getI32Type()));
}

Tensor Graph::row_input(const std::string& name, const std::vector<int64_t>& row_shape,
                        const std::string& counts) {
  return tensor_of(*this,
                   load_rows(*ir_, name, rows_, row_shape, counts, ir_->micro_batch.getI32Type()));
}

Tensor Graph::float_row_input(const std::string& name, const std::vector<int64_t>& row_shape,
                              const std::string& counts) {
  return tensor_of(*this,
                   load_rows(*ir_, name, rows_, row_shape, counts, ir_->micro_batch.getF32Type()));
}

Tensor Graph::scalar_input(const std::string& name) {
  const auto type = mlir::RankedTensorType::get({}, ir_->micro_batch.getF32Type());
  return tensor_of(*this, ls::load(ir_->micro_batch, add_input(*ir_, name, type)));
}

Tensor Graph::weight(const Parameter& parameter, std::source_location line) {
  const std::vector<int64_t>& shape = parameter.options().shape;
  if (shape.empty() || shape.size() > 2 || std::ranges::min(shape) < 1) {
    ir_->misuse.Update(refusal(line.file_name(), ":", line.line(), ": the parameter ",
                               parameter.name(), " has the shape [", absl::StrJoin(shape, ", "),
                               "].\n  Give it one or two positive sizes. A scalar has {1}."));
    return scalar_input(parameter.name());
  }
  // The reference model shares what is not trained.
  const bool is_reference = uses_reference_ && !parameter.is_frozen();
  const std::string symbol = (is_reference ? "reference." : "") + parameter.name();
  auto global = ir_->symbols.lookup<ls::GlobalOp>(symbol);
  if (!global) {
    const ls::Role own_role =
        parameter.is_frozen() || freezes_weights ? ls::Role::Frozen : ls::Role::Parameter;
    global = add_weight(*ir_, symbol, is_reference ? ls::Role::Reference : own_role, parameter);
  }
  return {tensor_of(*this, ls::load(ir_->micro_batch, global)), line};
}

void Graph::with_reference_weights(const std::function<void()>& body) {
  const bool outer = std::exchange(uses_reference_, true);
  const int64_t chunk = chunk_;
  body();
  uses_reference_ = outer;
  if (std::exchange(chunk_, chunk) != chunk) {
    begin_section();
  }
}

void Graph::begin_next_chunk() {
  ++chunk_;
  begin_section();
}

Tensor Graph::recomputed(const std::function<Tensor()>& body) {
  if (uses_reference_ || is_recomputed_) {
    return body();
  }
  is_recomputed_ = true;
  begin_section();
  const Tensor result = body();
  is_recomputed_ = false;
  begin_section();
  return result;
}

void Graph::begin_section() {
  mlir::ImplicitLocOpBuilder& builder = ir_->micro_batch;
  ls::SectionOp::create(builder, chunk_,
                        is_recomputed_ ? builder.getI64IntegerAttr(sections_++) : nullptr, false);
}

Tensor Graph::place(Tensor tensor, Placement placement, const std::string& cause) {
  if (ignores_placements || dist::is_state(value_of(tensor))) {
    return tensor;
  }
  const size_t rank = dist::shape_of(value_of(tensor)).size();
  if (placement.dimension >= rank) {
    misfit.Update(refusal(cause, " splits dimension ", placement.dimension,
                          " of a tensor that has ", rank, ".\n  Use a dimension below ", rank,
                          ", or another module."));
    return tensor;
  }
  const dist::Sharding sharding = sharding_for(*ir_, value_of(tensor), placement, cause);
  const mlir::Value placed =
      dist::ConstrainOp::create(ir_->micro_batch, value_of(tensor).getType(), value_of(tensor),
                                dist::ShardingAttr::get(&ir_->context, sharding));
  return tensor.with(placed.getAsOpaquePointer(), tensor.group_size());
}

Tensor Graph::share_blocks(Tensor input) {
  const dist::AxisList mesh = dist::axes_named(*ir_->module, dist::kMeshName);
  return dist::only(mesh, step_names::kContextAxis).empty() ? input : place(input, {}, "the batch");
}

void Graph::minimize(Tensor terms, Tensor weight) {
  const Tensor weights = broadcast_like(weight, terms);
  ls::MinimizeOp::create(ir_->micro_batch, value_of(terms), value_of(weights));
}

void Graph::report(const std::string& name, Tensor terms, const std::string& mean_over) {
  auto [sum, output] = sum_over_step<ls::AccumulateSumOp>(
      *ir_, name, ls::wide_sum_type(&ir_->context), {value_of(terms)});
  // Evaluation reads it without an update.
  sum.setSource(name);
  output.setMeanOver(mean_over);
}

bool Graph::has_one_for_each(Tensor terms, const std::string& counts) {
  const auto type = mlir::cast<mlir::RankedTensorType>(value_of(terms).getType());
  const auto live = mlir::dyn_cast_if_present<ls::LiveAttr>(type.getEncoding());
  return type.getRank() == 2 && live && live.getCounts().getValue() == counts;
}

void Graph::record(Tensor first, Tensor second, Tensor places) {
  record(first, second, places, step_names::kRecordedWords);
}

void Graph::record(Tensor first, Tensor second, Tensor places, int64_t count) {
  const auto type = mlir::RankedTensorType::get({count}, ir_->micro_batch.getI64Type());
  sum_over_step<ls::RecordOp>(*ir_, step_names::kRecorded, type,
                              {value_of(first), value_of(second), value_of(places)});
}

absl::Status Graph::finish() {
  for (const auto& [op, place] : ir_->formulas) {
    if (!op->use_empty()) {
      ir_->misuse.Update(refusal(place,
                                 ": a tensor that is computed from parameters alone goes into ",
                                 op->user_begin()->getName().stripDialect().str(),
                                 ".\n  Give that the parameter itself, and do the arithmetic on ",
                                 "its input or result."));
    }
  }
  RETURN_IF_ERROR(ir_->misuse);
  for (const auto& [op, place] : std::exchange(ir_->formulas, {})) {
    op->erase();
  }
  return absl::OkStatus();
}

Graph::Scope::Scope(Graph& graph, const std::string& path)
    : graph_(graph), outer_location_(graph.ir_->micro_batch.getLoc().getAsOpaquePointer()) {
  const char* prefix = graph.uses_reference_ ? "reference." : "";
  graph.ir_->micro_batch.setLoc(named_location(&graph.ir_->context, prefix + path));
}

Graph::Scope::~Scope() {
  graph_.ir_->micro_batch.setLoc(mlir::Location::getFromOpaquePointer(outer_location_));
}

}  // namespace lockstep
