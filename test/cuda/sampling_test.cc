// The sampler on emulated GPUs.
#include <numeric>

#include "runtime/io/file.h"
#include "test/compiler/grpo_fixture.h"
#include "test/cuda/emulated_gpu_fixture.h"

namespace lockstep::testing {
namespace {

class SamplingOnGpusTest : public EmulatedGpuTest,
                           public ::testing::WithParamInterface<const char*> {
 protected:
  // Generation 9 has Hopper's kernels.
  std::string result_of(const char* verb, const char* generation, const Words& keys) {
    Words words = {absl::StrCat("LOCKSTEP_CUDA_MODULE=", LOCKSTEP_EMULATOR),
                   absl::StrCat("LOCKSTEP_EMULATED_GENERATIONS=", generation),
                   program_path("lockstep"),
                   verb,
                   file_,
                   "--device=cuda",
                   GetParam(),
                   "--rows=rows.jsonl",
                   "-o",
                   "out.jsonl",
                   "--max_prompt_len=130",
                   "--max_seq_len=140",
                   "--max_completion_length=5",
                   "--temperature=0.7"};
    words.insert(words.end(), keys.begin(), keys.end());
    const CommandResult result = command("/usr/bin/env", words);
    EXPECT_EQ(result.status, 0) << result.error;
    return read_file(folder_ / "out.jsonl").value_or("");
  }
};

// The long prompt's reply crosses from one tile of keys into the next.
TEST_P(SamplingOnGpusTest, ScoreOnAnotherLayoutAgreesOnEveryToken) {
  file_ = small_job({{"model_type", "gemma2"},
                     {"hidden_size", 32},
                     {"intermediate_size", 32},
                     {"head_dim", 16},
                     {"num_attention_heads", 2},
                     {"num_key_value_heads", 1},
                     {"sliding_window", 40},
                     {"vocab_size", 150}});
  std::vector<int> ids(126);
  std::iota(ids.begin(), ids.end(), 3);
  folder_.write("rows.jsonl", absl::StrCat(Json{{"prompt_ids", ids}}.dump(), "\n",
                                           R"({"prompt_ids": [7]})", "\n"));
  const std::string sampled =
      result_of("generate", "8", {"--pipeline_parallel_degree=2", "--top_k=30", "--top_p=0.9"});
  ASSERT_THAT(sampled, has_all("logprobs"));
  folder_.write("rows.jsonl", sampled);
  EXPECT_EQ(result_of("score", "9", {"--tensor_parallel_degree=2"}), sampled);
}

INSTANTIATE_TEST_SUITE_P(Precisions, SamplingOnGpusTest,
                         ::testing::Values("--bf16=false", "--bf16=true", "--fp16=true"));

TEST_F(EmulatedGpuTest, GrpoHasTheRolloutsOfOneGpuAndDrawsWhatTheCpuDraws) {
  const Json small = {{"max_prompt_len", 6},
                      {"max_completion_length", 3},
                      {"max_steps", 1},
                      {"global_batch_size", 2}};
  keys_ = with(as_grpo(keys_, 6), small);
  const Outcome one = on_gpus(Json::object());
  expect_no_gap(one);
  EXPECT_TRUE(same_bits(one, on_gpus(every_axis("stage3"), {"STREAMS=random"})));
  const Json cpu = run(file_, keys_).metrics.front();
  EXPECT_EQ(one.metrics.front().at("reward"), cpu.at("reward"));
  EXPECT_NEAR(one.metrics.front().at("grad_norm"), cpu.at("grad_norm"),
              1e-4 * cpu.at("grad_norm").get<double>());
}

}  // namespace
}  // namespace lockstep::testing
