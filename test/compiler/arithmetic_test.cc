// What the bits of a result depend on, and what they do not.
#include <random>

#include "runtime/io/file.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

class ArithmeticTest : public JobTest {
 protected:
  // Prompts and replies of up to `longest` tokens each.
  std::string random_pairs(int count, int longest) {
    std::mt19937 generator(7);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
    const auto ids = [&] {
      std::vector<int> drawn(1 + generator() % longest);
      std::ranges::generate(drawn, [&] { return static_cast<int>(generator() % 512); });
      return drawn;
    };
    std::string rows;
    for (int pair = 0; pair < count; ++pair) {
      rows += Json{{"prompt_ids", ids()}, {"chosen_ids", ids()}, {"rejected_ids", ids()}}.dump();
      rows += "\n";
    }
    return folder_.write("pairs.jsonl", rows).string();
  }

  const std::filesystem::path file_ = small_job({{"hidden_size", 32}});
};

// The means are exact sums, rounded to double, so they show the last bit of any one pair.
TEST_F(ArithmeticTest, PairsHaveTheSameLogProbabilitiesPackedOrNot) {
  const std::string data = random_pairs(24, 90);
  for (const bool is_narrow : {false, true}) {
    const Json keys = {{"train_dataset_path", data}, {"bf16", is_narrow}, {"max_steps", 1}};
    const Json packed =
        run(file_, with(keys, {{"max_seq_len", 4096}, {"global_batch_size", 1}})).metrics.at(0);
    const Json apart =
        run(file_,
            with(keys, {{"max_seq_len", 270}, {"global_batch_size", 24}, {"zero_padding", false}}))
            .metrics.at(0);
    for (const char* key : {"tokens", "logps/chosen", "logps/rejected"}) {
      EXPECT_EQ(packed.at(key), apart.at(key)) << key << " with " << keys;
    }
  }
}

TEST_F(ArithmeticTest, BlocksChangeTheLastBitsOfAGradientAlikeOnEveryLayout) {
  const Json keys = {
      {"train_dataset_path", random_pairs(12, 100)}, {"max_seq_len", 300}, {"max_steps", 2}};
  const Json cut = with(keys, {{"max_context_parallel_degree", 4}});
  const Outcome whole = run(file_, keys);
  const Outcome blocks = run(file_, cut);
  EXPECT_FALSE(same_bits(whole, blocks));
  EXPECT_EQ(whole.metrics[0].at("logps/chosen"), blocks.metrics[0].at("logps/chosen"));
  const double norm = whole.metrics[0].at("grad_norm");
  EXPECT_NEAR(blocks.metrics[0].at("grad_norm"), norm, 1e-6 * norm);
  const Json split = with(pipeline(2), {{"tensor_parallel_degree", 2},
                                        {"sequence_parallel", true},
                                        {"per_device_train_batch_size", 2}});
  for (const Json& layout : {split, with(split, {{"engine", "manual"}}), Json{{"devices", 2}}}) {
    EXPECT_TRUE(same_bits(blocks, run(file_, with(cut, layout)))) << layout;
  }
}

TEST_F(ArithmeticTest, ARowHasABlockForEach4096TokensByDefault) {
  const auto block = [&](int length, const Json& keys = Json::object()) {
    return job(file_, with(keys, {{"max_seq_len", length}})).block_tokens();
  };
  EXPECT_EQ(block(8191), 8191);
  EXPECT_EQ(block(8192), 4096);
  EXPECT_EQ(block(12300), 6208);
  EXPECT_EQ(block(1 << 20), 32768);
  EXPECT_EQ(block(50, {{"max_context_parallel_degree", 8}}), 50);
}

TEST_F(ArithmeticTest, RandomWeightsAreTheSameOnAnyNumberOfThreads) {
  EXPECT_TRUE(same_bits(run(file_, {{"threads", 1}, {"max_steps", 1}}),
                        run(file_, {{"threads", 3}, {"max_steps", 1}})));
}

TEST_F(ArithmeticTest, CompareSaysWhenRunsAreOfTwoVersions) {
  ASSERT_OK(train_into("new", file_, {{"max_steps", 1}, {"save_steps", 1}}));
  EXPECT_EQ(
      read_json_document(folder_ / "new/checkpoint-1/state.json")->object.at("arithmetic_version"),
      2);
  std::filesystem::copy(folder_ / "new", folder_ / "old");
  EXPECT_THAT(command("lockstep", {"compare", "old", "new"}).out,
              ::testing::Not(has_all("arithmetic_version")));
  Json summary = read_json_document(folder_ / "old/summary.json")->object;
  ASSERT_EQ(summary.erase("arithmetic_version"), 1);
  folder_.write("old/summary.json", summary.dump());
  EXPECT_THAT(command("lockstep", {"compare", "old", "new"}).out,
              has_all("old has arithmetic_version 1", "new has arithmetic_version 2"));
}

}  // namespace
}  // namespace lockstep::testing
