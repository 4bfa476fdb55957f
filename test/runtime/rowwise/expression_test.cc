#include <cmath>
#include <numeric>
#include <set>

#include <gmock/gmock.h>

#include "runtime/rowwise/formulas.h"
#include "runtime/rowwise/scalar_functions.h"
#include "runtime/rowwise/text.h"
#include "test/runtime/rowwise/plain_evaluation.h"
#include "test/runtime/rowwise/random_expression.h"

namespace lockstep::testing {
namespace {

using rowwise::Expression;
using rowwise::Op;
using ::testing::HasSubstr;
using enum rowwise::Op;

Expression parsed(const std::string& text) { return *rowwise::from_text(text); }

std::vector<double> random_doubles(std::mt19937& generator, int64_t count) {
  std::vector<double> values(count);
  std::ranges::generate(values,
                        [&] { return std::uniform_real_distribution<double>(-1, 1)(generator); });
  return values;
}

double dot(const std::vector<double>& left, const std::vector<double>& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

// Both are the slope of result · `weights` along `direction` in one input.
double measured_slope(const Expression& expression, const Group<double>& at, size_t input,
                      const std::vector<double>& direction, const std::vector<double>& weights) {
  constexpr double kStep = 1e-8;
  const auto loss = [&](double distance) {
    Group<double> moved = at;
    for (size_t index = 0; index < direction.size(); ++index) {
      moved.inputs[input][index] += distance * direction[index];
    }
    return dot(evaluate(expression, moved), weights);
  };
  return (loss(kStep) - loss(-kStep)) / (2 * kStep);
}

double derived_slope(const Expression& expression, Group<double> at, size_t input,
                     const std::vector<double>& direction, const std::vector<double>& weights) {
  const std::optional<rowwise::Built> gradient = gradient_expression(expression, input);
  if (!gradient) {
    return 0;
  }
  at.inputs.push_back(weights);
  at.inputs = gradient->needed_of(at.inputs);
  return dot(evaluate(gradient->expression, at), direction);
}

TEST(ExpressionTest, GradientsMatchFiniteDifferences) {
  int slopes_that_are_not_zero = 0;
  for (int seed = 0; seed < kRandomExpressions; ++seed) {
    const Expression expression = random_expression(seed, /*has_roundings=*/false);
    std::mt19937 generator(seed);
    Group<double> at = {.noise = 77, .index = 2};
    for (const rowwise::Node& input : expression.inputs()) {
      at.inputs.push_back(random_doubles(generator, input.op == kNoise ? 0 : input.width));
    }
    const std::vector<double> weights = random_doubles(generator, expression.result_width(0));
    for (size_t input = 0; input < at.inputs.size(); ++input) {
      if (expression.nodes[input].op == kNoise) {
        continue;
      }
      const std::vector<double> direction = random_doubles(generator, at.inputs[input].size());
      const double measured = measured_slope(expression, at, input, direction, weights);
      ASSERT_NEAR(derived_slope(expression, at, input, direction, weights), measured,
                  1e-5 * std::max(1.0, std::abs(measured)))
          << "input " << input << " of " << to_text(expression);
      slopes_that_are_not_zero += std::abs(measured) > 1e-3 ? 1 : 0;
    }
  }
  EXPECT_GT(slopes_that_are_not_zero, kRandomExpressions);
}

TEST(ExpressionTest, RandomOnesUseEveryOpAndReadBackFromTheirText) {
  std::set<Op> used;
  for (int seed = 0; seed < kRandomExpressions; ++seed) {
    const Expression expression = random_expression(seed, /*has_roundings=*/true);
    const absl::StatusOr<Expression> read = rowwise::from_text(to_text(expression));
    ASSERT_TRUE(read.ok() && *read == expression) << to_text(expression) << read.status();
    std::ranges::transform(expression.nodes, std::inserter(used, used.end()), &rowwise::Node::op);
  }
  EXPECT_EQ(used.size(), rowwise::kOpCount);
}

TEST(ExpressionTest, BadTextIsRefused) {
  const std::pair<std::string, std::string> cases[] = {
      {"v2: a = token 1; return a", "the only version"},
      {"v1: a = token 1; b = cube a; return b", "`b = cube a`"},
      {"v1: a = token 1; b = add a c; return b", "`b = add a c`"},
      {"v1: a = token 0; return a", "`a = token 0`"},
      {"v1: a = token 4; b = token 3; c = add a b; return c", "`c = add a b`"},
      {"v1: a = token 4; b = take a 2 1 3; return b", "`b = take a 2 1 3`"},
      {"v1: a = token 4; b = place a 0 9223372036854775807 8; return b", "`b = place"},
      {"v1: a = token 4; b = dropout a a 0 0.5; return b", "`b = dropout"},
      {"v1: a = noise; b = exp a; return b", "`b = exp a`"},
      {"v1: a = token 1; a = exp a; return a", "`a = exp a`"},
      {"v1: a = token 1; b = token 1; return a", "no result needs"},
      {"v1: a = token 1;", "must end with `return`"},
      {"v1: a = token 1; return b", "returns `b`"},
      {"v1:" + std::string(5000, ';'), "past the limit"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(std::string(rowwise::from_text(text).status().message()), HasSubstr(message));
  }
}

TEST(ExpressionTest, KnowsWhichKeepZeros) {
  EXPECT_TRUE(parsed("v1: a = token 1; b = sigmoid a; c = multiply a b; return c").keeps_zeros());
  EXPECT_TRUE(
      parsed("v1: a = token 1; b = shared_weight 1; c = multiply a b; return c").keeps_zeros());
  EXPECT_FALSE(parsed("v1: a = token 1; b = shared_weight 1; c = add a b; return c").keeps_zeros());
  EXPECT_FALSE(parsed("v1: a = token 1; b = sigmoid a; return b").keeps_zeros());
  EXPECT_FALSE(parsed("v1: a = token 1; b = log a; c = multiply a b; return c").keeps_zeros());
  EXPECT_FALSE(parsed("v1: a = token 1; b = token 1; c = divide a b; return c").keeps_zeros());
  EXPECT_FALSE(
      parsed("v1: a = token 1; b = shared_weight 1; c = divide b a; d = multiply a c; return d")
          .keeps_zeros());
}

TEST(ScalarFunctionsTest, AreCloseToTheCLibrarys) {
  for (const Op op : {kExp, kExpm1, kLog, kLog1p, kTanh, kSigmoid, kSoftplus, kErf, kSin, kCos}) {
    const Expression expression =
        parsed("v1: a = token 1; b = " + std::string(name_of(op)) + " a; return b");
    for (int step = -10000; step <= 10000; ++step) {
      // Both signs, from 1e-7 to 86.
      const auto x = static_cast<float>(std::copysign(86 * std::pow(0.998, std::abs(step)), step));
      const double expected = evaluate<double>(expression, {{{x}}}).front();
      const float actual = evaluate<float>(expression, {{{x}}}).front();
      ASSERT_TRUE(std::isnan(expected)
                      ? std::isnan(actual)
                      : std::abs(actual - expected) <= 0x1p-21 * std::abs(expected))
          << name_of(op) << " of " << x << " is " << actual << ", not " << expected;
    }
  }
}

TEST(ScalarFunctionsTest, HaveTheRightEnds) {
  EXPECT_EQ(rowwise::log_of(0), -INFINITY);
  EXPECT_EQ(rowwise::log_of(INFINITY), INFINITY);
  EXPECT_FLOAT_EQ(rowwise::log_of(1e-42F), std::log(1e-42F));
  EXPECT_EQ(rowwise::log1p_of(-1), -INFINITY);
  EXPECT_EQ(rowwise::softplus_of(1e30F), 1e30F);
  EXPECT_EQ(rowwise::softplus_of(-INFINITY), 0);
  EXPECT_EQ(rowwise::sigmoid_of(-1e30F), 0);
  EXPECT_EQ(rowwise::erf_of(-1e30F), -1);
  EXPECT_EQ(rowwise::tanh_of(INFINITY), 1);
  EXPECT_TRUE(std::isnan(rowwise::maximum_of(1, NAN)) && std::isnan(rowwise::maximum_of(NAN, 1)));
}

TEST(ScalarFunctionsTest, RoundAsTensorsDo) {
  // The steps of 2¹² meet every tie, and the odd ones fall between.
  for (const uint64_t step : {4096, 40009}) {
    for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += step) {
      const float x = rowwise::float_of(bits);
      for (const ElementType type : {ElementType::kBfloat16, ElementType::kFloat16}) {
        std::array<std::byte, 2> stored{};
        float expected = 0;
        narrow(&x, 1, type, stored.data());
        widen(type, stored.data(), 1, &expected);
        const float actual =
            type == ElementType::kFloat16 ? rowwise::to_float16_of(x) : rowwise::to_bfloat16_of(x);
        ASSERT_TRUE(std::isnan(x) ? std::isnan(actual)
                                  : rowwise::bits_of(actual) == rowwise::bits_of(expected))
            << x;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
