// Jobs on text, from the user's file to the saved model.
#include "runtime/checkpoint/run_state.h"
#include "runtime/io/file.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::Not;

fs::path text_case(const std::string& name) { return source_path("test/cases/text/" + name); }

class TextJobsTest : public JobTest {
 protected:
  fs::path write_job(const Json& keys) {
    const Json base = {{"model_name_or_path", source_path("test/cases/llama")},
                       {"tokenizer_name_or_path", text_case("bpe")},
                       {"max_seq_len", 96},
                       {"max_steps", 2},
                       {"learning_rate", 1e-3},
                       {"output_dir", "out"}};
    return folder_.write("job.json", with(base, keys).dump());
  }

  CommandResult without_python(const std::vector<std::string>& arguments) {
    std::vector<std::string> words = {"LOCKSTEP_PYTHON=/nonexistent",
                                      "LOCKSTEP_CACHE=", program_path("lockstep")};
    words.insert(words.end(), arguments.begin(), arguments.end());
    return command("/usr/bin/env", words);
  }

  std::string saved(const std::string& name) { return *read_file(folder_.path() / "out" / name); }

  // Changes what a checkpoint says of the run that wrote it.
  void edit_identity(const std::function<void(Json&)>& edit) {
    Json state = Json::parse(saved("checkpoint-1/state.json"));
    edit(state["identity"]);
    folder_.write("out/checkpoint-1/state.json", with_checksum(state));
  }

  const std::string turns_ = *read_file(text_case("template_turns.jsonl"));
};

TEST_F(TextJobsTest, EveryCaseTrainsToTheBitsOfItsIds) {
  const Json cases = Json::parse(*read_file(text_case("expected.json")));
  ASSERT_EQ(cases.size(), 11);
  for (const auto& [name, expected] : cases.items()) {
    const fs::path file = write_job(
        {{"task", expected["task"]}, {"tokenizer_name_or_path", text_case(expected["tokenizer"])}});
    const fs::path ids = folder_.write("ids.jsonl", expected["ids"].dump());
    EXPECT_TRUE(same_bits(run(file, {{"train_dataset_path", text_case(name)}}),
                          run(file, {{"train_dataset_path", ids}})))
        << name;
  }
}

TEST_F(TextJobsTest, TheRowsDecideTheTaskAndTheFirstExampleIsShown) {
  write_job({{"dataset_name", text_case("alpaca.jsonl")}});
  const CommandResult result = command("lockstep", {"train", "job.json"});
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(result.error + result.out,
              has_all("the rows fit sft", R"(+ "Pears are good.<|close|>\n")"));
  EXPECT_EQ(Json::parse(saved("summary.json"))["task"], "sft");
  EXPECT_THAT(command("lockstep", {"train", "job.json", "--beta", "0.2"}).error,
              has_all("not a DPO row", "set task"));
}

TEST_F(TextJobsTest, APreparedFileTrainsToTheSameBitsWithoutPython) {
  folder_.write("turns.jsonl", turns_ + *read_file(text_case("tool_call.jsonl")) + turns_ +
                                   *read_file(text_case("weight_zero.jsonl")));
  folder_.write("text.txt", std::string(300, 'a') + "\n" + std::string(200, 'b'));
  const std::vector<Json> jobs = {
      {{"task", "sft"}, {"train_dataset_path", "turns.jsonl"}, {"greedy_zero_padding", true}},
      {{"task", "dpo"}, {"train_dataset_path", text_case("template_pair.jsonl")}},
      {{"task", "pretrain"}, {"input_dir", "text.txt"}}};
  for (const Json& keys : jobs) {
    const fs::path file = write_job(with(keys, {{"overwrite_output_dir", true}}));
    const CommandResult prepared = command("lockstep", {"prepare", "job.json", "-o", "ids.jsonl"});
    ASSERT_EQ(prepared.status, 0) << prepared.error;
    const CommandResult trained =
        without_python({"train", "job.json", "--train_dataset_path", "ids.jsonl"});
    ASSERT_EQ(trained.status, 0) << trained.error;
    EXPECT_TRUE(same_bits(Outcome::read(folder_.path() / "out"), run(file))) << keys;
  }
}

TEST_F(TextJobsTest, WithoutPythonATemplateIsRefusedWithTheWayAround) {
  write_job({{"train_dataset_path", text_case("template_pair.jsonl")}});
  const CommandResult result = without_python({"train", "job.json"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.error, has_all("LOCKSTEP_PYTHON", "lockstep prepare"));
}

TEST_F(TextJobsTest, PrepareShowsTokensAndReadsNoWeights) {
  folder_.write("bare/config.json", *read_file(source_path("test/cases/llama/config.json")));
  write_job({{"model_name_or_path", "bare"},
             {"train_dataset_path", text_case("template_pair.jsonl")},
             {"dev_dataset_path", text_case("sharegpt_pair.jsonl")},
             {"do_eval", true}});
  const CommandResult result =
      command("lockstep", {"prepare", "job.json", "--show", "5", "-o", "new/ids.jsonl"});
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(result.out, has_all("Example 1:\n  prompt: 31 tokens\n           0  \"<|open|>\"\n",
                                  "  chosen: 5 tokens\n    +     40  \"F\"\n",
                                  "--dev_dataset_path new/ids.dev.jsonl"));
  EXPECT_THAT(result.out, Not(has_all("Example 2")));
  EXPECT_EQ(read_lines(folder_.path() / "new/ids.dev.jsonl").size(), 1);
}

TEST_F(TextJobsTest, PrepareReplacesNeitherItsInputNorAnotherFile) {
  const std::string ids = R"({"prompt_ids":[1],"chosen_ids":[2],"rejected_ids":[3]})";
  folder_.write("own.jsonl", R"({"input_ids":[1],"labels":[1],"source":"x"})");
  const fs::path input = folder_.write("ids.jsonl", ids);
  write_job({{"train_dataset_path", "ids.jsonl"}});
  for (const char* target : {"ids.jsonl", "job.json", "own.jsonl"}) {
    EXPECT_THAT(command("lockstep", {"prepare", "job.json", "-o", target}).error,
                has_all("would replace"));
  }
  EXPECT_EQ(*read_file(input), ids);
}

TEST_F(TextJobsTest, TheSavedModelCarriesTheTemplateAndEosThatItWasTrainedWith) {
  const std::string source = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
  folder_.write("own.jinja", source);
  const fs::path file = write_job({{"task", "sft"},
                                   {"train_dataset_path", text_case("template_turns.jsonl")},
                                   {"overwrite_output_dir", true}});
  ASSERT_OK(train_into("out", file, {{"chat_template", "own.jinja"}, {"eos_token", "<|open|>"}}));
  EXPECT_EQ(saved("chat_template.jinja"), source);
  EXPECT_EQ(Json::parse(saved("tokenizer_config.json"))["eos_token"], "<|open|>");
  EXPECT_EQ(Json::parse(saved("generation_config.json"))["eos_token_id"], Json::array({0}));
  ASSERT_OK(train_into("out", file, {{"chat_template", "chatml"}}));
  EXPECT_THAT(saved("chat_template.jinja"), has_all("<|im_start|>"));
  ASSERT_OK(train_into("out", file, {{"chat_template", "none"}}));
  EXPECT_THAT(saved("chat_template.jinja"), has_all("message.content ~ eos_token"));
  ASSERT_OK(train_into("out", file));
  EXPECT_EQ(saved("chat_template.jinja"), *read_file(text_case("bpe/chat_template.jinja")));
}

TEST_F(TextJobsTest, APlanFindsItsRowsAndTemplateFromAnotherFolder) {
  folder_.write("here/rows.jsonl", turns_);
  folder_.write("here/own.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
  write_job({{"task", "sft"}, {"dataset_name", "rows.jsonl"}, {"chat_template", "own.jinja"}});
  const CommandResult compiled = command("/usr/bin/env", {"-C", "here", program_path("lockstep"),
                                                          "compile", "../job.json", "-o", "plan"});
  ASSERT_EQ(compiled.status, 0) << compiled.error;
  const CommandResult result = command("lockstep-run", {"here/plan"});
  EXPECT_EQ(result.status, 0) << result.error;
}

TEST_F(TextJobsTest, RefusesTextKeysThatCannotBeUsed) {
  const fs::path file = write_job({{"train_dataset_path", text_case("template_pair.jsonl")}});
  const std::vector<std::pair<Json, std::string>> cases = {
      {{{"chat_template", "chatlm"}}, "neither a name nor a file"},
      {{{"chat_template", "job.json"}}, "not a Jinja template"},
      {{{"chat_template_date", "31/01/2025"}}, "not a date"},
      {{{"eos_token", "<|stop|>"}}, "not a token"},
      {{{"mask_history", true}, {"train_on_prompt", true}}, "Remove one"},
      {{{"template", "vicuna"}}, "LLaMA-Factory's own"}};
  for (const auto& [keys, expected] : cases) {
    EXPECT_THAT(refusal_message(train_into("out", file, keys)), has_all(expected, "\n  "));
  }
}

TEST_F(TextJobsTest, AResumedRunKeepsTheDateOfItsFirstStart) {
  const fs::path file =
      write_job({{"task", "sft"},
                 {"train_dataset_path", text_case("template_turns.jsonl")},
                 {"chat_template",
                  "{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content }}{% endfor %}"},
                 {"save_steps", 1}});
  ASSERT_OK(train_into("out", file, {{"chat_template_date", "1999-12-31"}}));
  const Outcome whole = Outcome::read(folder_.path() / "out");
  fs::remove_all(folder_.path() / "out/checkpoint-2");
  ASSERT_OK(train_into("out", file));
  EXPECT_THAT(log_.str(), has_all("Resuming", "\"1999Name"));
  EXPECT_TRUE(same_bits(Outcome::read(folder_.path() / "out"), whole));
}

TEST_F(TextJobsTest, ARunOfAnEarlierReleaseGoesOnWithItsTokens) {
  // What that release made of common_start.jsonl: it split "Ye|sterday" from "Ye|llow".
  const fs::path ids = folder_.write(
      "ids.jsonl",
      R"({"prompt_ids":[43,86,352,286],"chosen_ids":[344,2],"rejected_ids":[291,301,2]})");
  const fs::path file = write_job({{"save_steps", 1}, {"max_steps", 3}});
  ASSERT_OK(train_into("out", file, {{"train_dataset_path", ids}}));
  const Outcome whole = Outcome::read(folder_.path() / "out");
  edit_identity([](Json& identity) { identity.erase("text_rules"); });
  fs::remove_all(folder_.path() / "out/checkpoint-2");
  // The second time, it resumes from a checkpoint that this release wrote.
  for (int start = 0; start < 2; ++start) {
    fs::remove_all(folder_.path() / "out/checkpoint-3");
    ASSERT_OK(train_into("out", file, {{"train_dataset_path", text_case("common_start.jsonl")}}));
    EXPECT_THAT(log_.str(), has_all("Resuming", "began with an earlier release"));
    EXPECT_TRUE(same_bits(Outcome::read(folder_.path() / "out"), whole));
  }
}

}  // namespace
}  // namespace lockstep::testing
