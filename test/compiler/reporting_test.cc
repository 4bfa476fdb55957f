// What a run tells about itself: profiles, events, pages, and comparisons with other trainers.
#include "runtime/io/file.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class ReportingTest : public JobTest {
 protected:
  std::string text_of(const std::string& name) {
    return read_file(folder_.path() / name).value_or("");
  }

  // The mean losses of steps 1 to 2 and 3 to 4, the second one off by `error`.
  void write_trainer_state(const char* step_key, double error) {
    const std::vector<Json> lines = read_lines(folder_.path() / "run/metrics.jsonl");
    const auto mean = [&](size_t first) {
      return (lines[first]["loss"].get<double>() + lines[first + 1]["loss"].get<double>()) / 2;
    };
    const Json history = {{{step_key, 2}, {"loss", mean(0)}},
                          {{step_key, 2}, {"eval_loss", 9}},
                          {{step_key, 4}, {"loss", mean(2) + error}}};
    folder_.write("other/trainer_state.json", Json{{"log_history", history}}.dump());
  }
};

TEST_F(ReportingTest, AProfileHasATableAndATraceAndChangesNoBit) {
  const auto file = small_job(Json::object());
  ASSERT_OK(train_into("run", file, {{"profile", true}, {"devices", 2}}));
  EXPECT_THAT(log_.str(), HasSubstr("GFLOP/s"));
  const Json events = Json::parse(text_of("run/trace.json")).at("traceEvents");
  EXPECT_TRUE(std::ranges::any_of(events, [](const Json& event) {
    return event.at("name") == "linears" && event.at("ph") == "X" && event.at("dur") > 0;
  }));
  EXPECT_TRUE(same_bits(run(file), Outcome::read(folder_.path() / "run")));
}

TEST_F(ReportingTest, LaterEpochsSkipTheReferenceAndAResumedRunAgrees) {
  const Json keys = {{"max_steps", 12}, {"save_steps", 6}, {"profile", true}};
  ASSERT_OK(train_into("run", kExample, keys));
  const Json events = Json::parse(text_of("run/trace.json")).at("traceEvents");
  EXPECT_TRUE(
      std::ranges::any_of(events, [](const Json& event) { return event.at("name") == "record"; }));
  // It starts with an empty cache, and so computes what the first run looked up.
  ASSERT_OK(train_into(
      "resumed", kExample,
      with(keys, {{"resume_from_checkpoint", (folder_.path() / "run/checkpoint-6").string()}})));
  EXPECT_THAT(command("lockstep", {"compare", "run", "resumed"}).out, HasSubstr("IDENTICAL"));
}

// test/outside/check_events.py holds whole files against TensorBoard's reader.
TEST_F(ReportingTest, EventsGoToTheLoggingFolder) {
  ASSERT_OK(train_into("run", kExample,
                       {{"max_steps", 2}, {"logging_dir", (folder_ / "board").string()}}));
  const std::string events =
      read_file(*std::filesystem::directory_iterator(folder_ / "board")).value();
  // The first record's length, and TFRecord's checksum of that.
  EXPECT_EQ(events.substr(0, 12), std::string("\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22", 12));
  EXPECT_THAT(events, HasSubstr("train/loss"));
}

TEST_F(ReportingTest, TheTestDataHasItsOwnCharts) {
  ASSERT_OK(train_into("run", kDpoCase,
                       {{"max_steps", 1},
                        {"do_predict", true},
                        {"test_dataset_path", absl::StrCat(kCases, "pairs.jsonl")}}));
  EXPECT_THAT(read_file(*std::filesystem::directory_iterator(folder_ / "run/runs")).value(),
              HasSubstr("test/loss"));
}

TEST_F(ReportingTest, AJobOfTrlHearsHowManyPairsAStepHas) {
  const Json keys = {{"max_steps", 2}, {"dataloader_pin_memory", true}};
  ASSERT_OK(train_into("run", kExample, keys));
  EXPECT_THAT(log_.str(), ::testing::ContainsRegex("step 1 had [0-9]+ pairs in its 4 packed rows"));
}

TEST_F(ReportingTest, ComparesWithAnotherTrainersLog) {
  ASSERT_OK(train_into("run", kExample, {{"max_steps", 4}}));
  const std::vector<std::string> arguments = {"compare", "run", "other/trainer_state.json",
                                              "--tolerance", "1e-3"};
  for (const char* step_key : {"step", "global_step"}) {
    write_trainer_state(step_key, 5e-4);
    EXPECT_THAT(command("lockstep", arguments).out, HasSubstr("within 0.001 at the 2 steps"));
  }
  write_trainer_state("step", 2e-3);
  const CommandResult apart = command("lockstep", arguments);
  EXPECT_EQ(apart.status, 1);
  EXPECT_THAT(apart.error, HasSubstr("at step 4"));
  EXPECT_THAT(command("lockstep", {"compare", "other", "run"}).error,
              HasSubstr("--tolerance is missing"));
  EXPECT_EQ(command("lockstep", {"compare", "other", "run", "--tolerance", "nan"}).status, 2);
  ASSERT_OK(train_into("sparse", kExample, {{"max_steps", 4}, {"logging_steps", 2}}));
  EXPECT_THAT(command("lockstep", {"compare", "sparse", "other", "--tolerance", "1"}).error,
              HasSubstr("logging_steps 1"));
}

TEST_F(ReportingTest, AnotherTrainersLogMayHoldNumbersThatAreNotFinite) {
  ASSERT_OK(train_into("run", kExample, {{"max_steps", 1}}));
  const auto compare_with = [&](const std::string& entry) {
    folder_.write("state.json", R"({"log_history": [{"step": 1, )" + entry + "}]}");
    return command("lockstep", {"compare", "run", "state.json", "--tolerance", "1e-3"}).status;
  };
  EXPECT_EQ(compare_with(R"("loss": 0.6931, "grad_norm": Infinity, "margin": -Infinity)"), 0);
  EXPECT_EQ(compare_with(R"("loss": NaN)"), 1);
}

TEST_F(ReportingTest, ThePageHasTheCurvesAndKeepsNamesAsText) {
  ASSERT_OK(train_into("<script>", kExample, {{"max_steps", 3}}));
  ASSERT_OK(train_into("other", kExample, {{"max_steps", 3}, {"seed", 7}}));
  EXPECT_EQ(command("lockstep", {"compare", "<script>", "other", "--report", "runs.html"}).status,
            1);
  const std::string page = text_of("runs.html");
  for (const char* part : {"DIFFERENT", "&lt;script&gt;", "<polyline", "Tokens/s"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
  EXPECT_THAT(page, Not(HasSubstr("<script")));
  EXPECT_EQ(
      command("lockstep", {"compare", "other", "other", "--report", "other/summary.json"}).status,
      2);
}

TEST_F(ReportingTest, EachCommandHasAShortHelpWithItsUsageFirst) {
  const std::string overview = command("lockstep", {"--help"}).out;
  EXPECT_THAT(overview, ::testing::StartsWith("Usage: lockstep COMMAND"));
  for (const std::string name :
       {"train", "compile", "plan", "inspect", "parity", "compare", "keys"}) {
    EXPECT_THAT(overview, HasSubstr("\n  " + name + " "));
    const CommandResult help = command("lockstep", {name, "--help"});
    EXPECT_EQ(help.status, 0);
    EXPECT_THAT(help.out, ::testing::StartsWith("Usage: lockstep " + name));
    EXPECT_LT(std::ranges::count(help.out, '\n'), 20) << name;
  }
  EXPECT_THAT(command("lockstep", {"compile", "job.json", "-h"}).out, HasSubstr("\n  -o FILE  "));
  EXPECT_THAT(command("lockstep-run", {"--help"}).out,
              ::testing::StartsWith("Usage: lockstep-run"));
}

TEST_F(ReportingTest, OptionsStandAnywhereAndASlipIsNamed) {
  EXPECT_EQ(command("lockstep", {"compile", "-o=a.plan", kDpoCase, "--max_steps", "-1"}).status, 0);
  EXPECT_TRUE(std::filesystem::exists(folder_ / "a.plan"));
  EXPECT_THAT(command("lockstep", {"compile", kDpoCase, "-o", "--bf16"}).error,
              HasSubstr("-o has no value"));
  EXPECT_EQ(command("lockstep", {"compile", kDpoCase, "-o"}).status, 2);
  EXPECT_THAT(command("lockstep", {"trian"}).error, HasSubstr("Did you mean train?"));
  EXPECT_THAT(command("lockstep", {"export"}).error, Not(HasSubstr("Did you mean")));
}

TEST_F(ReportingTest, BothToolsKnowTheirVersion) {
  for (const char* tool : {"lockstep", "lockstep-run"}) {
    EXPECT_THAT(command(tool, {"--version"}).out,
                ::testing::MatchesRegex("lockstep.* [0-9]+[.][0-9]+[.][0-9]+\n"));
  }
}

}  // namespace
}  // namespace lockstep::testing
