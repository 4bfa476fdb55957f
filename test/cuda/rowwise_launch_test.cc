// The paths of the GPU's rowwise kernels that the kernel suite's sizes and expressions do not
// reach.
#include <cmath>
#include <numeric>

#include "common/numerics.h"
#include "runtime/device/rowwise_call.h"
#include "runtime/rowwise/formulas.h"
#include "runtime/rowwise/text.h"
#include "test/cuda/gpu_runners.h"
#include "test/runtime/rowwise/plain_evaluation.h"
#include "test/runtime/rowwise/random_expression.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using rowwise::Expression;
using rowwise::Value;

Expression parsed(const std::string& text) { return rowwise::from_text(text).value(); }

HostTensor plain_floats(const Expression& expression, const Tensors& inputs, HostTensor result) {
  const int64_t width = expression.result_width(0);
  for (int64_t row = 0; row < result.shape[0]; ++row) {
    for (int64_t token = 0; token < result.view().live_tokens(row); ++token) {
      for (int64_t group = 0; group < result.shape[2] / width; ++group) {
        std::ranges::copy(evaluate(expression, group_of(expression, inputs, row, token, group), 0),
                          &result.at(row, token, group * width));
      }
    }
  }
  return result;
}

void expect_plain_bits(const Expression& expression, const Tensors& inputs, const Tensors& blanks) {
  EXPECT_TRUE(run_expression(expression, inputs, blanks)[0].bytes ==
              plain_floats(expression, inputs, blanks[0]).bytes)
      << to_text(expression);
}

Tensors add_up(const Expression& expression, Tensors inputs, const HostTensor& sum) {
  if (sum.type == ElementType::kInt64) {
    inputs.push_back(scalar_word(1));
  }
  return run_expression(expression, inputs, {sum, zero_words({1})},
                        {{"fault_index", 0}, {"writers", 1}});
}

void expect_plain_words(const Expression& expression, const Tensors& inputs, int64_t elements) {
  const HostTensor terms =
      plain_floats(expression, inputs, blank(inputs.back().shape, inputs.back().live));
  const HostTensor expected = zero_words({elements});
  for (size_t index = 0; index < terms.all().size(); ++index) {
    const double term = terms.all()[index];
    expected.all<int64_t>()[index % elements] +=
        std::isnan(term) ? 0 : std::llrint(std::ldexp(term, kFixedPointBits));
  }
  EXPECT_TRUE(add_up(expression, inputs, zero_words({elements}))[0].bytes == expected.bytes);
}

// Each round doubles the elements that a result depends on.
Expression running_sums(int64_t width) {
  rowwise::Builder builder;
  Value x = builder.input(rowwise::Op::kToken, width);
  for (int64_t shift = 1; shift < width; shift *= 2) {
    x = x + place(take(x, 0, 1, width - shift), shift, 1, width);
  }
  return builder.finish(rowwise::center(x) * take(x, 3, 1, 1)).expression;
}

TEST(RowwiseLaunchTest, MovesThatBuildOnEachOtherGoThroughMemory) {
  const Expression expression = running_sums(1000);
  const Tensors inputs = random_inputs(expression, 3);
  expect_plain_bits(expression, inputs, blank_results(expression, 3));
  expect_plain_words(expression, inputs, 3000);
}

// Of two zeros, a maximum takes the first. So its sign shows the order of the tree.
TEST(RowwiseLaunchTest, TeamsOfEverySizeReduceInTheFixedOrder) {
  for (const int width : {5, 16, 31, 64, 100, 200, 520}) {
    rowwise::Builder builder;
    const Value x = builder.input(rowwise::Op::kToken, width);
    const std::array totals = {sum(x), rowwise::apply(rowwise::Op::kMax, {x * 0.0})};
    const Expression expression = builder.finish(rowwise::join(totals)).expression;
    expect_plain_bits(expression, random_inputs(expression, 9), blank_results(expression, 9));
  }
}

TEST(RowwiseLaunchTest, LayersThatDifferOnlyInTheirSitesDropOtherElements) {
  for (const int site : {4, 9}) {
    rowwise::Builder builder;
    const Value x = builder.input(rowwise::Op::kToken);
    const Value noise = builder.input(rowwise::Op::kNoise);
    const Expression expression =
        builder.finish(dropout(x, noise, site, 0.5) + dropout(x, noise, site - 2, 0.25)).expression;
    expect_plain_bits(expression, random_inputs(expression, 24), blank_results(expression, 24));
  }
}

TEST(RowwiseLaunchTest, AGradientHasManySlabsOfTokens) {
  const Expression expression = parsed("v1: a = token 16; b = sum a; c = multiply a b; return c");
  const Tensors inputs = {random_floats({2, 600, 32}, {599, 17})};
  expect_plain_words(expression, inputs, 32);
  expect_plain_words(expression, inputs, 16);
}

TEST(RowwiseLaunchTest, AScalarsGradientIsSummedInTwoStages) {
  expect_plain_words(parsed("v1: a = token 1; return a"), {random_floats({1, 100, 1501})}, 1);
}

// Each group keeps 1.5 million floats, so the scratch memory holds only some of the tokens.
TEST(RowwiseLaunchTest, TokensTakeTurnsInTheScratchMemory) {
  const Expression expression = running_sums(1 << 15);
  const Tensors inputs = {random_floats({1, 12, 1 << 15})};
  const KernelCall call = {.kernel = kRowwise,
                           .expression = std::make_shared<Expression>(expression)};
  const HostTensor result = blank(inputs[0].shape);
  EXPECT_TRUE(run_on(gpu_with({1}), call, inputs, {result})[0].bytes ==
              plain_floats(expression, inputs, result).bytes);
}

TEST(RowwiseLaunchTest, AFloatGradientGetsTheSumOfAllGroups) {
  const HostTensor terms = coarse(random_floats({1, 50, 24}));
  const HostTensor before = coarse(random_floats({1}));
  const float expected = std::reduce(terms.all().begin(), terms.all().end(), before.all()[0]);
  EXPECT_EQ(add_up(parsed("v1: a = token 1; return a"), {terms}, before)[0].all()[0], expected);
}

TEST(RowwiseLaunchTest, EachKindOfBadContributionIsReported) {
  for (const auto [term, fault] : {std::pair(1e30F, kOutOfRange), {INFINITY, kNotFinite}}) {
    const HostTensor terms = random_floats({1, 3, 24});
    terms.at(0, 2, 9) = term;
    const Tensors results = add_up(parsed("v1: a = token 1; return a"), {terms}, zero_words({24}));
    EXPECT_EQ(results[1].all<int64_t>()[0], fault);
  }
}

TEST(RowwiseLaunchTest, APointwiseResultMayReplaceAnInputWhereverItStarts) {
  Gpu& gpu = gpu_with({1});
  const auto expression =
      std::make_shared<Expression>(parsed("v1: a = token 1; b = multiply a a; return b"));
  for (const size_t offset : {0, 4}) {
    const HostTensor before = random_floats({1, 5, 64});
    HostTensor after = before;
    const TensorView view = {&gpu.arena[offset], before.type, before.shape};
    const KernelCall call = {
        .kernel = kRowwise, .inputs = {view}, .outputs = {view}, .expression = expression};
    ASSERT_OK(gpu.device->prepare(call));
    ASSERT_OK(gpu.device->upload(Stream::kCompute, before.bytes, view.data));
    ASSERT_OK(gpu.device->launch(Stream::kCompute, call));
    ASSERT_OK(gpu.device->download(Stream::kCompute, view.data, after.bytes));
    EXPECT_TRUE(after.bytes == plain_floats(*expression, {before}, blank(before.shape)).bytes);
  }
}

}  // namespace
}  // namespace lockstep::testing
