// The kernels that copy, fill and add up, which collectives and the loss are made of.
#include <gmock/gmock.h>

#include "common/numerics.h"
#include "runtime/device/wide_sum.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

HostTensor tokens() { return random_floats({3, 7, 11}, {7, 5, 0}); }
HostTensor room() { return blank({3, 7, 11}, {7, 5, 0}); }

TEST(ElementwiseTest, EachMatchesItsDefinition) {
  const HostTensor left = tokens();
  const HostTensor right = tokens();
  const auto check = [&](const char* kernel, const Tensors& inputs, auto function) {
    SCOPED_TRACE(kernel);
    expect_near(run_kernel(kernel, inputs, {room()}, {{"value", 2.5}})[0], 0,
                [&](auto... at) -> float { return function(left.at(at...), right.at(at...)); });
  };
  check("add", {left, right}, std::plus<>());
  check("subtract", {left, right}, std::minus<>());
  check("multiply", {left, right}, std::multiplies<>());
  check("greater", {left, right}, std::greater<>());
  check("copy", {left}, [](float x, float /*y*/) { return x; });
  check("constant", {}, [](float /*x*/, float /*y*/) { return 2.5F; });
  check("broadcast", {floats({}, {-3})}, [](float /*x*/, float /*y*/) { return -3.0F; });
  check("zeros", {}, [](float /*x*/, float /*y*/) { return 0.0F; });
  expect_near(run_kernel("add_to", {left}, {right})[0], 0,
              [&](auto... at) { return left.at(at...) + right.at(at...); });
  EXPECT_THAT(run_kernel("add_to", {scalar_word(-5)}, {scalar_word(1LL << 60)})[0].all<int64_t>(),
              ElementsAre((1LL << 60) - 5));
}

TEST(ShardTest, SlicesEndInZerosAndGoBackToTheirPlaces) {
  const HostTensor whole = random_floats({5, 7, 22});
  for (const size_t dimension : {0, 1, 2}) {
    const std::vector<KernelAttribute> along = {{"dimension", dimension}};
    Shape shape = whole.shape;
    const int64_t share = shape[dimension] = divide_up(shape[dimension], 4);
    HostTensor rebuilt = blank(whole.shape);
    for (int64_t index = 0; index < 4; ++index) {
      const HostTensor shard = run_kernel("slice", {whole}, {blank(shape)}, along, index, 4)[0];
      expect_near(shard, 0, [&](auto... at) {
        std::array place = {at...};
        place[dimension] += index * share;
        return place[dimension] < whole.shape[dimension] ? whole.at(place[0], place[1], place[2])
                                                         : 0;
      });
      rebuilt = run_kernel("place_shard", {shard}, {rebuilt}, along, index, 4)[0];
    }
    EXPECT_EQ(rebuilt.bytes, whole.bytes) << dimension;
  }
}

TEST(ShardTest, TokensAreSharedByTheirLiveCount) {
  const HostTensor whole = tokens();
  expect_near(
      run_kernel("slice", {whole}, {blank({3, 4, 11}, {3, 2, 0})}, {{"dimension", 1}}, 1, 2)[0], 0,
      [&](int64_t row, int64_t token, int64_t feature) {
        return whole.at(row, token + (row == 0 ? 4 : 3), feature);
      });
}

TEST(ShardTest, SumsFollowTheTree) {
  for (const int64_t ranks : {1, 2, 3, 6, 7, 8, 13, 64}) {
    const HostTensor parts = random_floats({ranks, 19});
    const HostTensor sum = run_kernel("sum_shards", {parts}, {blank({19})})[0];
    for (int64_t index = 0; index < 19; ++index) {
      const HostTensor column = slice(parts, 1, index, 1);
      EXPECT_EQ(sum.all()[index], tree({column.all().begin(), column.all().end()})) << ranks;
    }
  }
}

TEST(WideSumKernelTest, TermsAndSquaresAreExact) {
  const auto value = [](const char* kernel, const HostTensor& terms) {
    return run_kernel(kernel, {terms}, {zero_words({kWideSumWords})})[0]
        .view()
        .as<WideSum>()
        ->value();
  };
  EXPECT_EQ(value("accumulate_sum", floats({4}, {1e30F, 0x1p-140F, -1e30F, 0})), 0x1p-140);
  EXPECT_TRUE(std::isnan(value("accumulate_sum", floats({2}, {1, INFINITY}))));
  const HostTensor words = zero_words({20001});
  std::ranges::fill(words.all<int64_t>(), -(int64_t{1} << 62));
  EXPECT_EQ(value("accumulate_squares", words), 20001 * 0x1p36);
  EXPECT_EQ(value("accumulate_squares", floats({20001}, std::vector(20001, -0.5F))), 20001 * 0.25);
}

}  // namespace
}  // namespace lockstep::testing
