#include "test/runtime/job/yaml_fixture.h"

namespace lockstep::testing {
namespace {

TEST_F(YamlJobTest, AValueMeansWhatItsKeyNeeds) {
  ASSERT_OK_AND_ASSIGN(const Job job, read("learning_rate: 1e-5  # PyYAML takes this for text.\n"
                                           "eval_strategy: no\n"
                                           "bf16: yes\n"
                                           "dataloader_shuffle: Off\n"
                                           "run_name: 1.10\n"
                                           "output_dir: 007\n"
                                           "max_steps: 10_000\n"
                                           "seed: ~\n"
                                           "eos_token: <|im_end|>\n"
                                           "default_system: |\n  Be brief.\n  # Always.\n"
                                           "no_recompute_layers:\n  - 0\n  - 2\n"
                                           "chat_template_kwargs: {think: no, name: 'no'}\n"));
  EXPECT_EQ(job.learning_rate, 1e-5);
  EXPECT_EQ(job.evaluation_strategy, "no");
  EXPECT_TRUE(job.bf16);
  EXPECT_FALSE(job.dataloader_shuffle);
  EXPECT_EQ(job.run_name, "1.10");
  EXPECT_EQ(job.output_dir, "007");
  EXPECT_EQ(job.max_steps, 10000);
  EXPECT_EQ(job.seed, 42);
  EXPECT_EQ(job.eos_token, "<|im_end|>");
  EXPECT_EQ(job.default_system, "Be brief.\n# Always.\n");
  EXPECT_THAT(job.no_recompute_layers, ::testing::ElementsAre(0, 2));
  EXPECT_EQ(job.chat_template_kwargs, (Json{{"think", false}, {"name", "no"}}));
}

TEST_F(YamlJobTest, AnchorsAndMergesAreResolved) {
  ASSERT_OK_AND_ASSIGN(const Job job, read("save_steps: &often 7\neval_steps: *often\n"
                                           "<<: {seed: 1, max_steps: 2}\nmax_steps: 3\n"));
  EXPECT_EQ(job.eval_steps, 7);
  EXPECT_EQ(job.seed, 1);
  EXPECT_EQ(job.max_steps, 3);
}

TEST_F(YamlJobTest, AFileMayBeSavedInAnyUsualWay) {
  const std::pair<const char*, const char*> files[] = {
      {"windows.yml", "\xEF\xBB\xBF---\r\nmodel_name_or_path: m\r\n\r\nseed: 5 \r\n...\r\n"},
      {"LOUD.YAML", "  model_name_or_path : \"m\"\n  seed : '5'\n---\n"},
      {"json.yaml", R"({"model_name_or_path": "m", "seed": 5})"},
      {"no_ending", "# A comment.\nmodel_name_or_path: m\nseed: 5\nseed: 5"}};
  for (const auto& [name, text] : files) {
    ASSERT_OK_AND_ASSIGN(const Job job, read_job(folder_.write(name, text), {}));
    EXPECT_EQ(std::pair(job.model_name_or_path, job.seed), std::pair(std::string("m"), int64_t{5}));
  }
}

TEST_F(YamlJobTest, AFaultIsRefusedWithItsLine) {
  const std::pair<const char*, const char*> faults[] = {
      {"seed: 1\n\tmax_steps: 2\n", "Indent with spaces"},
      {"seed: 1\nmax_steps:\u00a02\n", "no-break space"},
      {"seed: 1\nseed: 2\n", "on line 2"},
      {"seed: 1\nrun_name: a: b\n", "'single quotes'"},
      {"seed: 1\nmax_steps: *many\n", "no anchor"},
      {"seed: 1\nrun_name: !!python/name:print\n", "tag"},
      {"---\nseed: 1\n", "second document"},
      {"seed: 1\nmax_steps: many\n", "whole number"}};
  for (const auto& [lines, fix] : faults) {
    EXPECT_THAT(refusal_message(read(lines)), has_all("job.yaml:3: ", fix));
  }
  EXPECT_THAT(refusal_message(read_job(folder_.write("a.yaml", "seed:1"), {})),
              has_all("a.yaml:1", "with the space"));
  EXPECT_THAT(refusal_message(read_job(folder_.write("a.yaml", "# Nothing.\n"), {})),
              has_all("a.yaml", "is empty"));
}

TEST_F(YamlJobTest, AFileThatGrowsWithoutEndIsRefused) {
  std::string doubling = "a0: &a0 [x, x]\n";
  for (int level = 1; level < 60; ++level) {
    absl::StrAppend(&doubling, "a", level, ": &a", level, " [*a", level - 1, ", *a", level - 1,
                    "]\n");
  }
  EXPECT_THAT(refusal_message(read(doubling)), has_all("limits of 10000 values"));
  EXPECT_THAT(refusal_message(read("a: " + std::string(100'000, '['))), has_all("32 levels"));
}

}  // namespace
}  // namespace lockstep::testing
