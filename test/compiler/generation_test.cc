// `lockstep generate` and `lockstep score`, and the samples of an evaluation.
#include <cmath>
#include <numeric>

#include "runtime/io/file.h"
#include "test/compiler/grpo_fixture.h"

namespace lockstep::testing {
namespace {

using Words = std::vector<std::string>;
using Lines = std::vector<Json>;

class GenerationTest : public JobTest {
 protected:
  CommandResult start(const std::string& verb, const Lines& rows, Words words) {
    std::string text;
    for (const Json& row : rows) {
      text += row.dump() + "\n";
    }
    words.insert(words.begin(),
                 {verb, file_, "--rows", folder_.write("in.jsonl", text), "-o", "out.jsonl"});
    return command("lockstep", words);
  }

  Lines lines_of(const std::string& verb, const Lines& rows, const Words& words = {}) {
    const CommandResult result = start(verb, rows, words);
    EXPECT_EQ(result.status, 0) << result.error;
    return read_lines(folder_ / "out.jsonl");
  }

  // Of each token after the first prompt, by `score`.
  std::vector<double> probabilities(const Words& words) {
    Lines rows;
    for (int id = 0; id < kVocabulary; ++id) {
      rows.push_back({{"prompt_ids", kPrompt}, {"completion_ids", {id}}});
    }
    std::vector<double> found;
    for (const Json& line : lines_of("score", rows, words)) {
      found.push_back(std::exp(line["logprobs"][0].get<double>()));
    }
    return found;
  }

  // The statistic has a mean of n and a deviation of sqrt(2n), for n degrees of freedom.
  void expect_frequencies(const std::vector<double>& weights, Words words) {
    constexpr int kSamples = 20000;
    words.push_back("--max_completion_length=1");
    std::vector<double> counts(kVocabulary);
    for (const Json& line :
         lines_of("generate", Lines(kSamples, {{"prompt_ids", kPrompt}}), words)) {
      ++counts.at(line["completion_ids"][0]);
    }
    const double total = std::reduce(weights.begin(), weights.end());
    double statistic = 0;
    double freedom = -1;
    for (int id = 0; id < kVocabulary; ++id) {
      const double expected = kSamples * weights[id] / total;
      EXPECT_TRUE(expected > 0 || counts[id] == 0) << id;
      statistic += expected > 0 ? std::pow(counts[id] - expected, 2) / expected : 0;
      freedom += expected > 0 ? 1 : 0;
    }
    RecordProperty(absl::StrCat("chi_square_", freedom), absl::StrCat(statistic));
    EXPECT_LT(statistic, freedom + 3.5 * std::sqrt(2 * freedom));
  }

  static constexpr int kVocabulary = 43;
  static constexpr std::array kPrompt = {1, 7, 30};
  const Json config_ = {
      {"vocab_size", kVocabulary}, {"num_key_value_heads", 2}, {"eos_token_id", {2, 5}}};
  std::string file_ = small_job(config_);
  const Lines prompts_ = {{{"prompt_ids", kPrompt}, {"name", "first"}},
                          {{"prompt_ids", {9}}},
                          {{"prompt_ids", std::vector<int>(64, 11)}},
                          {{"prompt_ids", kPrompt}}};
};

TEST_F(GenerationTest, ScoreOnAnotherLayoutAgreesOnEveryToken) {
  for (const char* precision : {"--bf16=false", "--bf16=true", "--fp16=true"}) {
    const Lines sampled = lines_of("generate", prompts_,
                                   {precision, "--temperature=0.7", "--tensor_parallel_degree=4"});
    Lines bare = sampled;
    std::ranges::for_each(bare, [](Json& row) { row.erase("logprobs"); });
    EXPECT_EQ(lines_of("score", bare,
                       {precision, "--temperature=0.7", "--pipeline_parallel_degree=2",
                        "--devices=4", "--sharding=stage3"}),
              sampled)
        << precision;
    EXPECT_NE(lines_of("score", bare, {precision}), sampled);
    EXPECT_EQ(sampled.front()["name"], "first");
  }
}

TEST_F(GenerationTest, AReplyDoesNotDependOnTheOtherPromptsOrTheSlots) {
  const Lines all = lines_of("generate", prompts_);
  EXPECT_EQ(lines_of("generate", {prompts_[2], prompts_[1]}), (Lines{all[2], all[1]}));
  EXPECT_EQ(lines_of("generate", prompts_, {"--max_concurrent_replies=1", "--devices=2"}), all);
  EXPECT_NE(all[0]["completion_ids"], all[3]["completion_ids"]);
  EXPECT_NE(lines_of("generate", prompts_, {"--temperature=1.01"}), all);
}

TEST_F(GenerationTest, AReplyEndsAtAStopTokenOrWhereItsRoomDoes) {
  const auto is_stop = [](const Json& id) { return id == 2 || id == 5; };
  int stopped = 0;
  for (const Json& line :
       lines_of("generate", Lines(30, prompts_[2]), {"--max_seq_len=80", "--max_prompt_len=70"})) {
    const Json& ids = line["completion_ids"];
    EXPECT_TRUE(std::none_of(ids.begin(), ids.end() - 1, is_stop));
    EXPECT_TRUE(is_stop(ids.back()) ? ids.size() <= 17 : ids.size() == 17) << ids;
    stopped += is_stop(ids.back()) ? 1 : 0;
  }
  EXPECT_THAT(stopped, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(30)));

  folder_.write(
      "model-1/generation_config.json",
      Json{{"eos_token_id", lines_of("generate", prompts_)[1]["completion_ids"][0]}}.dump());
  EXPECT_EQ(lines_of("generate", prompts_)[1]["completion_ids"].size(), 1);
}

TEST_F(GenerationTest, GreedyTakesTheLikeliestToken) {
  const std::vector<double> softmax = probabilities({});
  for (const char* greedy : {"--temperature=0", "--do_sample=false", "--top_k=1"}) {
    EXPECT_EQ(lines_of("generate", prompts_, {greedy})[0]["completion_ids"][0],
              std::ranges::max_element(softmax) - softmax.begin());
  }
}

TEST_F(GenerationTest, FrequenciesFollowTheSoftmax) {
  expect_frequencies(probabilities({"--temperature=0.8"}),
                     {"--temperature=0.8", "--tensor_parallel_degree=2"});
}

TEST_F(GenerationTest, TopPCutsWhatTopKLeaves) {
  std::vector<double> weights = probabilities({});
  std::vector<double> sorted = weights;
  std::ranges::sort(sorted, std::greater<>());
  const auto cut_below = [&](double least) {
    std::ranges::replace_if(weights, [&](double weight) { return weight < least; }, 0);
  };
  cut_below(sorted[19]);
  expect_frequencies(weights, {"--top_k=20"});

  std::vector<double> sums(20);
  std::partial_sum(sorted.begin(), sorted.begin() + 20, sums.begin());
  cut_below(sorted[std::ranges::lower_bound(sums, 0.6 * sums.back()) - sums.begin()]);
  expect_frequencies(weights, {"--top_k=20", "--top_p=0.6"});
}

TEST_F(GenerationTest, TextGoesThroughTheTemplateAndComesBackAsText) {
  file_ = absl::StrCat(kCases, "../../examples/dpo/job.json");
  const Lines rows = {{{"prompt", "Hi"}}, {{"prompt", {{{"role", "user"}, {"content", "Hi"}}}}}};
  const Lines plain = lines_of("generate", {rows[0]}, {"--max_new_tokens=3"});
  EXPECT_EQ(plain[0]["prompt_ids"], (Json{39, 72}));
  EXPECT_TRUE(plain[0]["completion"].is_string());
  folder_.write("own.jinja", "{{ messages[0].content }}{{ '!' if add_generation_prompt }}");
  EXPECT_EQ(lines_of("generate", {rows[1]},
                     {"--chat_template=own.jinja", "--max_new_tokens=3"})[0]["prompt_ids"],
            (Json{39, 72, 0}));
}

TEST_F(GenerationTest, BadInputIsRefusedBeforeAnythingIsWritten) {
  const auto refusal_of = [&](const char* verb, const Json& row, const Words& words = {}) {
    const CommandResult result =
        start(verb, {{{"prompt_ids", {1}}, {"completion_ids", {1}}}, row}, words);
    EXPECT_EQ(result.status, 2);
    EXPECT_FALSE(is_file(folder_ / "out.jsonl"));
    return result.error;
  };
  EXPECT_THAT(refusal_of("generate", {{"question", "?"}}), has_all("in.jsonl:2", "prompt"));
  EXPECT_THAT(refusal_of("generate", {{"prompt_ids", {43}}}), has_all("in.jsonl:2", "43"));
  EXPECT_THAT(refusal_of("score", prompts_[0]), has_all("in.jsonl:2", "completion_ids"));
  EXPECT_THAT(
      refusal_of("score", {{"prompt_ids", std::vector<int>(131, 1)}, {"completion_ids", {1}}}),
      has_all("in.jsonl:2", "131 positions", "max_seq_len"));
  EXPECT_THAT(refusal_of("generate", prompts_[0], {"--repetition_penalty=1.2"}),
              has_all("repetition_penalty", "lacks"));
}

TEST_F(GenerationTest, EachEvaluationWritesSamplesAndChangesNoBit) {
  const std::string sft = absl::StrCat(kCases, "llama_sft.json");
  const Json keys =
      with(task_keys("sft"),
           {{"do_eval", true}, {"eval_steps", 1}, {"eval_iters", 1}, {"max_steps", 2}});
  const Json sampling =
      with(keys, {{"eval_with_do_generation", true}, {"max_completion_length", 5}});
  ASSERT_OK(train_into("out", sft, sampling));
  const Lines samples = read_lines(folder_ / "out/samples.jsonl");
  ASSERT_EQ(samples.size(), 2 * 8);
  EXPECT_EQ(samples[8]["step"], 2);
  EXPECT_EQ(samples[8]["prompt_ids"], samples[0]["prompt_ids"]);
  EXPECT_NE(samples[8]["logprobs"], samples[0]["logprobs"]);

  Outcome outcome = Outcome::read(folder_ / "out");
  EXPECT_TRUE(same_bits(
      outcome, run(sft, with(sampling, {{"pipeline_parallel_degree", 2}, {"devices", 4}}))));
  outcome.samples.clear();
  EXPECT_TRUE(same_bits(outcome, run(sft, keys)));
}

}  // namespace
}  // namespace lockstep::testing
