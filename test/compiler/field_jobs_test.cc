// Three jobs from PaddleNLP's tracker, read from the files as their authors wrote them.
#include <numeric>

#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kGigabyte = 1'000'000'000;

std::string field_job(const char* name) {
  return absl::StrCat(kCases, "field_jobs/", name, ".json");
}

class FieldJobsTest : public JobTest {
 protected:
  // Making a program verifies its plan.
  std::vector<int64_t> full_size_peaks(const char* name, const Json& keys = Json::object()) {
    const Program program =
        make_program(job(field_job(name), with(keys, {{"devices", 8}, {"device", "cuda"}})),
                     {log_, {}})
            .value();
    std::vector<int64_t> peaks(8);
    for (int64_t rank = 0; rank < 8; ++rank) {
      peaks[rank] = program.memory[program.layout.stage_of(rank)].total;
    }
    return peaks;
  }

  static Json small(const char* model, const Json& keys) {
    return with(
        {{"model_name_or_path", absl::StrCat(kCases, model)}, {"max_steps", 3}, {"devices", 8}},
        keys);
  }

  Outcome on_one_device(const char* name, const Json& keys) {
    Outcome outcome = run(field_job(name), with(keys, {{"devices", 1},
                                                       {"tensor_parallel_degree", 1},
                                                       {"pipeline_parallel_degree", 1},
                                                       {"sharding_parallel_degree", -1}}));
    // Equal bits would prove little if steps had been skipped.
    for (const Json& line : outcome.metrics) {
      EXPECT_FALSE(line.value("grad_norm", Json(0)).is_null()) << line;
    }
    return outcome;
  }

  void expect_same_as_one_device_and_manual(const char* name, const Json& keys) {
    const Outcome expected = on_one_device(name, keys);
    EXPECT_TRUE(same_bits(expected, run(field_job(name), keys)));
    EXPECT_TRUE(same_bits(expected, run(field_job(name), with(keys, {{"engine", "manual"}}))));
  }
};

const Json& stage3() {
  static const Json keys = {
      {"tensor_parallel_degree", 1}, {"sharding", "stage3"}, {"sharding_parallel_degree", 8}};
  return keys;
}

TEST_F(FieldJobsTest, TheLlamaJobsCompileAtFullSizeAndFitTheirGpus) {
  for (const char* name : {"llama3_dpo", "llama7b_pretrain"}) {
    EXPECT_LT(std::ranges::max(full_size_peaks(name)), 80 * kGigabyte) << name;
  }
}

TEST_F(FieldJobsTest, ChatGlm2NeedsLessMemoryThanItDidThere) {
  const auto total = [&](bool splits_sequences) {
    const auto peaks =
        full_size_peaks("chatglm2_8k_sft", {{"sequence_parallel", splits_sequences}});
    return std::accumulate(peaks.begin(), peaks.end(), int64_t{0});
  };
  const int64_t with_split = total(true);
  EXPECT_LE(with_split, 240 * kGigabyte);
  EXPECT_LT(with_split, total(false));
  EXPECT_LT(full_size_peaks("chatglm2_8k_sft", stage3())[0], 80 * kGigabyte);
}

TEST_F(FieldJobsTest, LlamaDpoTrains) {
  const std::string pairs = absl::StrCat(kCases, "pairs.jsonl");
  expect_same_as_one_device_and_manual("llama3_dpo", small("llama", {{"train_dataset_path", pairs},
                                                                     {"dev_dataset_path", pairs},
                                                                     {"global_batch_size", 4},
                                                                     {"max_seq_len", 128},
                                                                     {"eval_steps", 2}}));
}

TEST_F(FieldJobsTest, LlamaPretrainingTrains) {
  expect_same_as_one_device_and_manual(
      "llama7b_pretrain", small("llama", {{"tokenizer_name_or_path", ""},
                                          {"input_dir", absl::StrCat(kCases, "corpus")},
                                          {"global_batch_size", 12},
                                          {"max_seq_len", 64}}));
}

TEST_F(FieldJobsTest, ChatGlm2TrainsOnPackedRowsOfFullLength) {
  std::string rows;
  for (const Json& row : read_lines(absl::StrCat(kCases, "sft.jsonl"))) {
    rows += row.dump() + "\n";
  }
  folder_.write("data/dev.json", rows);
  std::string many;
  for (int copy = 0; copy < 20; ++copy) {
    many += rows;
  }
  folder_.write("data/train.json", many);
  const Json keys = small("chatglm2", {{"dataset_name_or_path", (folder_ / "data").string()},
                                       {"global_batch_size", 8},
                                       {"max_steps", 2}});
  const Outcome expected = on_one_device("chatglm2_8k_sft", keys);
  EXPECT_GT(expected.metrics.front().at("tokens"), 3 * 8000);
  for (const Json& layout : {Json::object(), Json{{"sequence_parallel", false}}, stage3()}) {
    EXPECT_TRUE(same_bits(expected, run(field_job("chatglm2_8k_sft"), with(keys, layout))))
        << layout;
  }
}

}  // namespace
}  // namespace lockstep::testing
