#include "dialects/tensor/rowwise.h"

#include "mlir/IR/DialectImplementation.h"

#include "runtime/rowwise/text.h"

namespace lockstep::rowwise {

llvm::hash_code hash_value(const Expression& expression) {
  llvm::hash_code hash = llvm::hash_combine_range(expression.results);
  for (const Node& node : expression.nodes) {
    hash = llvm::hash_combine(hash, node.op, node.width, node.operands[0], node.operands[1],
                              node.start, node.number_bits);
  }
  return hash;
}

}  // namespace lockstep::rowwise

namespace lockstep::ls {
namespace {

using rowwise::Op;

mlir::RankedTensorType type_of(mlir::Value value) {
  return mlir::cast<mlir::RankedTensorType>(value.getType());
}

// Of one token, unless the tensor is a weight.
int64_t elements_of(const RowwiseTensors::Entry& entry) {
  const mlir::RankedTensorType type = type_of(entry.value);
  if (rowwise::is_weight(entry.kind)) {
    return type.getNumElements();
  }
  return type.getRank() == 3 ? type.getDimSize(2) : 1;
}

const rowwise::Built& sum_of_two() {
  static const rowwise::Built kSum = [] {
    rowwise::Builder builder;
    const rowwise::Value left = builder.input(Op::kToken);
    return builder.finish(left + builder.input(Op::kToken));
  }();
  return kSum;
}

mlir::LogicalResult verify_tensors(mlir::Operation* op) {
  const RowwiseTensors tensors(op);
  return tensors.fault().empty() ? mlir::success() : op->emitOpError(tensors.fault());
}

}  // namespace

mlir::Attribute ExpressionAttr::parse(mlir::AsmParser& parser, mlir::Type /*type*/) {
  const llvm::SMLoc place = parser.getCurrentLocation();
  std::string text;
  if (failed(parser.parseString(&text))) {
    return nullptr;
  }
  const absl::StatusOr<rowwise::Expression> expression = rowwise::from_text(text);
  if (!expression.ok()) {
    parser.emitError(place) << "the expression " << std::string(expression.status().message());
    return nullptr;
  }
  return get(parser.getContext(), *expression);
}

void ExpressionAttr::print(mlir::AsmPrinter& printer) const {
  printer << " \"" << to_text(getValue()) << '"';
}

mlir::LogicalResult RowwiseOp::verify() { return verify_tensors(*this); }
mlir::LogicalResult RowwiseWeightGradOp::verify() { return verify_tensors(*this); }

int64_t RowwiseWeightGradOp::getContributionsPerUnit() {
  const RowwiseTensors tensors(*this);
  return rowwise::is_grouped(tensors.entries().back().kind) ? 1 : tensors.groups();
}

RowwiseTensors::RowwiseTensors(mlir::Operation* op)
    : expression_(op->getAttrOfType<ExpressionAttr>(kExpressionName).getValue()) {
  fault_ = find_entries(op);
  for (const auto [index, entry] : llvm::enumerate(entries_)) {
    if (const std::string fault = fault_.empty() ? fault_of(entry) : ""; !fault.empty()) {
      const size_t operands = op->getNumOperands();
      fault_ = absl::StrCat("needs ", fault, " in ", index < operands ? "operand " : "result ",
                            index < operands ? index : index - operands);
    }
  }
}

std::string RowwiseTensors::find_entries(mlir::Operation* op) {
  const bool adds_to_a_weight = mlir::isa<RowwiseWeightGradOp>(op);
  const std::span<const rowwise::Node> inputs = expression_.inputs();
  if (op->getNumOperands() != inputs.size() + (adds_to_a_weight ? 1 : 0) ||
      op->getNumResults() != expression_.results.size()) {
    return absl::StrCat("has an expression of ", inputs.size(), " input(s) and ",
                        expression_.results.size(), " result(s), and needs a tensor for each");
  }
  if (adds_to_a_weight && (inputs.empty() || inputs.back().op != Op::kToken)) {
    return "needs an expression whose last input is a `token`";
  }
  for (const auto [input, operand] : llvm::zip(inputs, op->getOperands())) {
    entries_.push_back({operand, input.op, input.width});
  }
  for (size_t index = 0; index < op->getNumResults() && !adds_to_a_weight; ++index) {
    entries_.push_back({op->getResult(index), Op::kToken, expression_.result_width(index)});
  }
  tokens_ = type_of(entries_.back().value);
  groups_ = std::max<int64_t>(elements_of(entries_.back()) / entries_.back().width, 1);
  if (adds_to_a_weight) {
    const int64_t width = expression_.result_width(0);
    const bool is_shared = groups_ > 1 && type_of(op->getResult(0)).getNumElements() == width;
    for (const mlir::Value sum : {op->getOperands().back(), mlir::Value(op->getResult(0))}) {
      entries_.push_back({sum, is_shared ? Op::kSharedWeight : Op::kWeight, width});
    }
  }
  return tokens_.getRank() < 2 ? "needs tensors of rows and tokens" : "";
}

std::string RowwiseTensors::fault_of(const Entry& entry) const {
  const mlir::RankedTensorType type = type_of(entry.value);
  if (type.getElementType().isInteger(32) != (entry.kind == Op::kNoise)) {
    return entry.kind == Op::kNoise ? "int32 noise" : "floats";
  }
  if (rowwise::is_weight(entry.kind)) {
    if (type.getRank() > 2 || type.getEncoding()) {
      return "a weight of up to two dimensions";
    }
  } else if (type.getRank() < 2 || type.getRank() > 3 ||
             type.getShape().take_front(2) != tokens_.getShape().take_front(2) ||
             type.getEncoding() != tokens_.getEncoding()) {
    return "the rows and tokens of its other tensors";
  }
  const int64_t groups = rowwise::is_grouped(entry.kind) ? groups_ : 1;
  return elements_of(entry) == groups * entry.width
             ? ""
             : absl::StrCat(groups, " group(s) of ", entry.width, ", not ", elements_of(entry),
                            " elements,");
}

RowwiseOp create_rowwise(mlir::ImplicitLocOpBuilder& builder, mlir::TypeRange results,
                         const rowwise::Built& built, llvm::ArrayRef<mlir::Value> tensors) {
  return create<RowwiseOp>(
      builder, results, built.needed_of(tensors),
      {{kExpressionName, ExpressionAttr::get(builder.getContext(), built.expression)}});
}

mlir::Value create_sum(mlir::ImplicitLocOpBuilder& builder, mlir::Value left, mlir::Value right) {
  return create_rowwise(builder, left.getType(), sum_of_two(), {left, right})->getResult(0);
}

bool is_sum(RowwiseOp op) { return op.getExpression().getValue() == sum_of_two().expression; }

mlir::RankedTensorType float_features(mlir::RankedTensorType tokens, int64_t features) {
  return mlir::RankedTensorType::get({tokens.getDimSize(0), tokens.getDimSize(1), features},
                                     mlir::Float32Type::get(tokens.getContext()),
                                     tokens.getEncoding());
}

ElementType element_type_of(mlir::Value tensor) {
  const mlir::Type element = type_of(tensor).getElementType();
  if (element.isInteger()) {
    return element.isInteger(32) ? ElementType::kInt32 : ElementType::kInt64;
  }
  if (element.isF32()) {
    return ElementType::kFloat32;
  }
  return element.isBF16() ? ElementType::kBfloat16 : ElementType::kFloat16;
}

}  // namespace lockstep::ls
