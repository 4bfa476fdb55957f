// A random expression is cut into one op for each node, with tensors of any precision between them.
// Whatever `ls-fuse-rowwise` makes of those ops must give the same bits.
#include <gtest/gtest.h>

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"

#include "dialects/tensor/rowwise.h"
#include "passes/passes.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/rowwise/text.h"
#include "test/runtime/rowwise/random_expression.h"

namespace lockstep::testing {

std::vector<Runner> all_runners(ElementType /*precision*/) {
  const auto run = [](KernelCall call, const Tensors& inputs, Tensors outputs) {
    static const auto kDevice = cpu::make_device({cpu::supported_primitives().front(), 1, false});
    std::ranges::transform(inputs, std::back_inserter(call.inputs), &HostTensor::view);
    std::ranges::transform(outputs, std::back_inserter(call.outputs), &HostTensor::view);
    EXPECT_EQ(kDevice->launch(Stream::kCompute, call), absl::OkStatus());
    return outputs;
  };
  return {{"cpu", run}};
}

namespace {

using rowwise::Expression;
using rowwise::Node;
using rowwise::Op;

class Chain {
 public:
  Chain(mlir::MLIRContext& context, const Expression& expression, int64_t groups, int seed)
      : expression_(expression),
        groups_(groups),
        generator_(seed),
        module_(mlir::ModuleOp::create(mlir::UnknownLoc::get(&context))),
        symbols_(*module_),
        builder_(ls::add_function(*module_, module_->getLoc(), "chain")) {
    for (const HostTensor& tensor : random_inputs(expression, groups)) {
      const bool is_noise = tensor.type == ElementType::kInt32;
      const mlir::Type element = is_noise ? builder_.getI32Type() : any_float();
      values_.push_back(ls::load(builder_, global(tensor.shape, element)));
      inputs_[values_.back()] =
          is_noise ? tensor : converted(tensor, ls::element_type_of(values_.back()));
    }
    for (const Node& node : std::span(expression.nodes).subspan(values_.size())) {
      values_.push_back(node.op == Op::kNumber ? mlir::Value() : add_op(node));
    }
    const mlir::Value result = values_[expression.results.front()];
    const auto type = mlir::cast<mlir::RankedTensorType>(result.getType());
    ls::store(builder_, result, global(type.getShape(), type.getElementType()));
  }

  mlir::ModuleOp module() const { return *module_; }
  int64_t op_count() const {
    return llvm::count_if(step_ops(*module_), llvm::IsaPred<ls::RowwiseOp>);
  }

  HostTensor run() const {
    llvm::DenseMap<mlir::Value, HostTensor> tensors = inputs_;
    for (mlir::Operation* op : step_ops(*module_)) {
      if (mlir::isa<ls::StoreOp>(op)) {
        return tensors.at(op->getOperand(0));
      }
      if (auto rowwise = mlir::dyn_cast<ls::RowwiseOp>(op)) {
        run(rowwise, tensors);
      }
    }
    return {};
  }

 private:
  static void run(ls::RowwiseOp op, llvm::DenseMap<mlir::Value, HostTensor>& tensors) {
    Tensors inputs;
    Tensors outputs;
    for (const mlir::Value operand : op->getOperands()) {
      inputs.push_back(tensors.at(operand));
    }
    for (const mlir::Value result : op->getResults()) {
      const llvm::ArrayRef<int64_t> shape = dist::shape_of(result);
      outputs.push_back(
          converted(blank(Shape(shape.begin(), shape.end()), {3, 2}), ls::element_type_of(result)));
    }
    outputs = run_expression(op.getExpression().getValue(), inputs, outputs);
    for (const auto [result, output] : llvm::zip(op->getResults(), outputs)) {
      tensors[result] = output;
    }
  }

  mlir::Type any_float() {
    return std::array<mlir::Type, 3>{builder_.getF32Type(), builder_.getBF16Type(),
                                     builder_.getF16Type()}[generator_() % 3];
  }

  ls::GlobalOp global(llvm::ArrayRef<int64_t> shape, mlir::Type element) {
    return ls::add_global(symbols_, module_->getLoc(), "tensor", ls::Role::Input,
                          mlir::RankedTensorType::get(shape, element));
  }

  Op kind_of(int node) const {
    return rowwise::is_input(expression_.nodes[node].op) ? expression_.nodes[node].op : Op::kToken;
  }

  // As the front end does, it makes each feature a group where it can.
  mlir::Value add_op(Node node) {
    const int64_t features = groups_ * node.width;
    const bool is_pointwise =
        (rowwise::is_primitive(node.op) || node.op == Op::kDropout) &&
        std::ranges::all_of(node.used(), [&](int operand) {
          return expression_.nodes[operand].width ==
                 (rowwise::is_grouped(kind_of(operand)) && values_[operand] ? node.width : 1);
        });
    rowwise::Builder own;
    llvm::SmallVector<mlir::Value> tensors;
    for (int& operand : std::span(node.operands).first(node.used().size())) {
      const Node& source = expression_.nodes[operand];
      if (source.op == Op::kNumber) {
        operand = own.number(source.number()).index;
      } else {
        tensors.push_back(values_[operand]);
        operand = own.input(kind_of(operand), is_pointwise ? 1 : source.width).index;
      }
    }
    const auto type = mlir::RankedTensorType::get({2, 3, features}, any_float());
    return ls::create_rowwise(builder_, type, own.finish(own.add(node)), tensors)->getResult(0);
  }

  const Expression& expression_;
  const int64_t groups_;
  std::mt19937 generator_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  mlir::SymbolTable symbols_;
  mlir::ImplicitLocOpBuilder builder_;
  std::vector<mlir::Value> values_;  // Of each node. Null for a number.
  llvm::DenseMap<mlir::Value, HostTensor> inputs_;
};

TEST(FusedExpressionsTest, HaveTheBitsOfTheirOps) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<ls::LsDialect, mlir::func::FuncDialect>();
  mlir::PassManager fusion(&context);
  fusion.addPass(createFuseRowwisePass());
  int64_t ops_before = 0;
  int64_t ops_after = 0;
  for (int seed = 0; seed < kRandomExpressions; ++seed) {
    const Expression expression = random_expression(seed, /*has_roundings=*/true);
    const Chain chain(context, expression, 1 + seed % 3, seed);
    ASSERT_TRUE(succeeded(mlir::verify(chain.module()))) << to_text(expression);
    const HostTensor unfused = chain.run();
    ops_before += chain.op_count();
    ASSERT_TRUE(succeeded(fusion.run(chain.module()))) << to_text(expression);
    ops_after += chain.op_count();
    ASSERT_TRUE(chain.run().bytes == unfused.bytes) << to_text(expression);
  }
  EXPECT_LT(4 * ops_after, ops_before);
}

}  // namespace
}  // namespace lockstep::testing
