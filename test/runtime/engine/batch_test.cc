#include "runtime/engine/batch.h"

#include <cstring>

#include <gmock/gmock.h>

namespace lockstep {
namespace {

using ::testing::ElementsAre;
namespace names = batch_names;

template <typename Element = int32_t>
std::vector<Element> read(const MicroBatch& batch, const char* name) {
  std::vector<Element> values(batch.at(name).size() / sizeof(Element));
  std::memcpy(values.data(), batch.at(name).data(), batch.at(name).size());
  return values;
}

TEST(PreferenceBatchTest, RepliesShareTheirPromptAndSeeNothingElse) {
  const Row rows[] = {{.pairs = {{{1, 2, 3}, {10, 11}, {20, 21, 22}}, {{4}, {30}, {40}}}}};
  const MicroBatch batch = make_micro_batch(rows, {1, 10, 3}, count_step(rows));
  EXPECT_THAT(read(batch, names::kTokenIds), ElementsAre(1, 2, 3, 10, 3, 20, 21, 4, 4, 0));
  EXPECT_THAT(read(batch, names::kPositions), ElementsAre(0, 1, 2, 3, 2, 3, 4, 0, 0, 0));
  EXPECT_THAT(read(batch, names::kKeyLimits), ElementsAre(7, 7, 4, 4, 7, 7, 7, 8, 9, 0));
  EXPECT_THAT(read(batch, names::kLabelPlaces), ElementsAre(2, 3, 4, 5, 6, 7, 8, 0, 0, 0));
  EXPECT_THAT(read(batch, names::kLabelIds), ElementsAre(10, 11, 20, 21, 22, 30, 40, 0, 0, 0));
  EXPECT_THAT(read(batch, names::kChosenRanges), ElementsAre(0, 2, 5, 6, 0, 0));
  EXPECT_THAT(read(batch, names::kRejectedRanges), ElementsAre(2, 5, 6, 7, 0, 0));
}

TEST(PreferenceBatchTest, WeightsComeFromTheWholeStep) {
  const Row row = {.pairs = {{{1, 2}, {3, 4, 5, 6}, {7}}}};
  const Row step[] = {row, row, row, {}, row};
  const MicroBatch batch =
      make_micro_batch(RowList(step).subspan(2, 2), {2, 8, 1}, count_step(step));
  EXPECT_THAT(read(batch, names::kTokenCounts), ElementsAre(6, 0));
  EXPECT_THAT(read(batch, names::kLabelCounts), ElementsAre(5, 0));
  EXPECT_THAT(read(batch, names::kPairCounts), ElementsAre(1, 0));
  EXPECT_THAT(read<float>(batch, names::kPairWeight), ElementsAre(0.25F));
  EXPECT_THAT(read<float>(batch, names::kPairsPerChosenToken), ElementsAre(0.25F));
}

TEST(DealRowsTest, DataRanksGetLikeShares) {
  std::vector<Row> rows;
  for (const int length : {9, 3, 8, 2, 7, 4, 6, 5}) {
    const std::vector<int32_t> ids(length, 1);
    rows.push_back({.examples = {{ids, ids}}});
  }
  EXPECT_THAT(deal_rows(rows, 1, 2), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  // Each rank has 22 tokens, and with two rows at once they are even in each micro-batch too.
  EXPECT_THAT(deal_rows(rows, 2, 1), ElementsAre(0, 2, 6, 4, 7, 5, 3, 1));
  EXPECT_THAT(deal_rows(rows, 2, 2), ElementsAre(0, 6, 2, 4, 7, 3, 5, 1));
}

TEST(ExampleBatchTest, PackedExamplesAreBlindToEachOtherAndLabelsAreShifted) {
  const Row rows[] = {{.examples = {{{5, 0, 7, 8}, {5, kNoLabel, 7, 0}}, {{1, 2}, {kNoLabel, 2}}}}};
  const MicroBatch batch = make_micro_batch(rows, {1, 5, 1}, count_step(rows));
  EXPECT_THAT(read(batch, names::kTokenIds), ElementsAre(5, 0, 7, 1, 0));
  EXPECT_THAT(read(batch, names::kPositions), ElementsAre(0, 1, 2, 0, 0));
  EXPECT_THAT(read(batch, names::kKeyLimits), ElementsAre(3, 3, 3, 4, 0));
  EXPECT_THAT(read(batch, names::kLabelPlaces), ElementsAre(1, 2, 3, 0, 0));
  EXPECT_THAT(read(batch, names::kLabelIds), ElementsAre(7, 0, 2, 0, 0));
  EXPECT_THAT(read<float>(batch, names::kLabelWeight), ElementsAre(1 / 3.0F));
}

}  // namespace
}  // namespace lockstep
