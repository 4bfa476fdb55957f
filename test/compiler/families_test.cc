// The built-in families and imported descriptions, against the curves of
// test/outside/make_families_case.py.
#include "models/chatglm2/config.h"
#include "models/llama/config.h"
#include "runtime/io/file.h"
#include "runtime/job/model_source.h"
#include "test/compiler/patterned_model.h"
#include "test/compiler/plain_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;

constexpr int kBuiltInCases = 49;
constexpr int kAllCases = 52;

class FamiliesTest : public PlainFixture {
 protected:
  void load_case(int number) {
    const std::vector<Json> cases = read_lines(absl::StrCat(kCases, "families.expected.jsonl"));
    ASSERT_EQ(cases.size(), kAllCases);
    case_ = cases[number];
    file_ = absl::StrCat(kCases, case_.at("job").get<std::string>(), ".json");
    keys_ = with(case_.at("keys"), {{"model_name_or_path", (folder_ / "model").string()}});
    folder_.write("model/config.json", case_.at("config").dump());
    ASSERT_OK_AND_ASSIGN(
        const Program program,
        make_program(job(file_, with(keys_, {{"continue_training", false}})), {log_}));
    write_patterned_weights(program, folder_ / "model");
  }

  std::string refusal_of(const Json& config, const Json& keys = Json::object()) {
    folder_.write("model/config.json", config.dump());
    return refusal_message(train_into("refused", file_, with(keys_, keys)));
  }

  Json case_;
  std::string file_;
  Json keys_;
};

class FamilyCurvesTest : public FamiliesTest, public ::testing::WithParamInterface<int> {};

TEST_P(FamilyCurvesTest, FollowPyTorch) {
  ASSERT_NO_FATAL_FAILURE(load_case(GetParam()));
  SCOPED_TRACE(excerpt(case_["config"]["model_type"]));
  const Outcome outcome = run(file_, keys_);
  ASSERT_EQ(outcome.metrics.size(), case_.at("lines").size());
  for (size_t step = 0; step < outcome.metrics.size(); ++step) {
    for (const auto& [key, value] : case_["lines"][step].items()) {
      EXPECT_NEAR(outcome.metrics[step].at(key), value, 1e-4 * value.get<double>())
          << key << " at step " << step + 1;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, FamilyCurvesTest, ::testing::Range(0, kAllCases));

class ImportedLayoutsTest : public FamilyCurvesTest {};

TEST_P(ImportedLayoutsTest, GiveTheBitsOfOneDeviceWithAndWithoutLora) {
  ASSERT_NO_FATAL_FAILURE(load_case(GetParam()));
  const Json layout = {{"tensor_parallel_degree", 2},
                       {"sequence_parallel", true},
                       {"pipeline_parallel_degree", 2},
                       {"sharding", "stage3"},
                       {"devices", 8},
                       {"recompute", true}};
  for (const bool has_lora : {false, true}) {
    const Json keys = with(keys_, {{"bf16", true}, {"lora", has_lora}});
    EXPECT_TRUE(same_bits(run_plain(file_, keys), run(file_, with(keys, layout))));
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, ImportedLayoutsTest, ::testing::Range(kBuiltInCases, kAllCases));

TEST_F(FamiliesTest, AnImportedModelTrainsOnlyIfItAgreesWithPyTorchsProbe) {
  ASSERT_NO_FATAL_FAILURE(load_case(kAllCases - 1));
  const auto data = folder_.write("one.jsonl", R"({"input_ids": [5, 9], "labels": [5, 9]})");
  keys_.update({{"train_dataset_path", data.string()}, {"max_steps", 1}});
  const double log_prob = -run(file_, keys_).metrics[0].at("loss").get<double>();
  const auto train_with_error = [&](double error) {
    folder_.write("model/lockstep_probe.json",
                  Json{{"ids", {5, 9}}, {"log_probs", {log_prob + error}}}.dump());
    return train_into("probed", file_, keys_);
  };
  EXPECT_THAT(refusal_message(train_with_error(0.01)), has_all("cannot be imported", "in PyTorch"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "probed"));
  ASSERT_OK(train_with_error(0));
  EXPECT_THAT(*read_file(folder_ / "probed/summary.json"), HasSubstr(R"("frontend": "torch")"));
}

TEST_F(FamiliesTest, ADamagedDescriptionIsRefused) {
  ASSERT_NO_FATAL_FAILURE(load_case(kAllCases - 1));
  const std::tuple<const char*, Json, const char*> faults[] = {
      {"/version", 2, "version"},
      {"/weights", 7, "damaged"},
      {"/weights/0/shape/0", -1, "the size -1"},
      {"/vocabulary", 513, "wrong length"},
      {"/steps/0/op", "scan", "unknown op"},
      {"/steps/0/inputs/0", 999, "no earlier step"},
      {"/steps/1/steps/0/inputs/1", "other", "lacks the weight"},
      {"/steps/1/steps/0/inputs/0", 0, "gives head the inputs"}};
  for (const auto& [path, value, message] : faults) {
    Json config = case_["config"];
    config[kDescriptionKey][Json::json_pointer(path)] = value;
    EXPECT_THAT(refusal_of(config), has_all("config.json", message)) << path;
  }
  EXPECT_THAT(refusal_of(case_["config"], {{"num_hidden_layers", 1}, {"continue_training", false}}),
              HasSubstr("imported from Python"));
}

TEST_F(FamiliesTest, SettingsThatWouldBeIgnoredAreRefused) {
  ASSERT_NO_FATAL_FAILURE(load_case(0));
  const std::pair<const char*, const char*> faults[] = {
      {R"({"hidden_act": "laplace"})", "frontend to torch"},
      {R"({"model_type": "qwen2", "layer_types": ["sliding_attention", "full_attention"]})",
       "no window"},
      {R"({"model_type": "gemma2", "layer_types": ["full_attention"]})", "each of the 2 layers"},
      {R"({"model_type": "gemma3_text", "use_bidirectional_attention": true})", "would change"},
      {R"({"model_type": "mistral", "partial_rotary_factor": 0.5})", "would change"},
      {R"({"model_type": "phi3", "attention_bias": false, "partial_rotary_factor": 0.4})",
       "even number"},
      {R"({"model_type": "phi3", "attention_bias": false, "rope_scaling": {"type": "su", "short_factor": [1]}})",
       "List 4"},
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "longrope"}};
  for (const auto& [changes, message] : faults) {
    EXPECT_THAT(refusal_of(with(case_["config"], Json::parse(changes))), HasSubstr(message));
  }
  EXPECT_THAT(refusal_of(case_["config"], {{"engine", "manual"}}), HasSubstr("no biases"));
  EXPECT_THAT(
      refusal_of(with(case_["config"], {{"model_type", "cohere"}}), {{"frontend", "builtin"}}),
      has_all("cohere", "qwen3"));
}

TEST_F(FamiliesTest, TheBuiltInShapesHaveThePublishedCountsOfParameters) {
  const std::pair<const char*, int64_t> models[] = {{"Qwen/Qwen3-0.6B", 596'049'920},
                                                    {"Qwen/Qwen3-8B", 8'190'735'360},
                                                    {"meta-llama/Llama-3.1-70B", 70'553'706'496}};
  for (const auto& [name, expected] : models) {
    ASSERT_OK_AND_ASSIGN(
        const plan::Plan plan,
        compile(job(kDpoCase, {{"model_name_or_path", name}, {"memory_limit", "9000GiB"}}),
                {log_}));
    int64_t count = 0;
    for (const plan::Weight& weight : plan.weights()) {
      count += element_count(Shape(weight.shape().begin(), weight.shape().end()));
    }
    EXPECT_EQ(count, expected) << name;
  }
}

TEST_F(FamiliesTest, ThePlannerShortensAModelWithLayerTypes) {
  const CommandResult result = command("lockstep", {"plan", absl::StrCat(kCases, "gemma3_sft.json"),
                                                    "--cluster", "2xA100-80", "--lora"});
  EXPECT_EQ(result.status, 0) << result.error;
}

TEST(ChatGlmConfigTest, RopeRatioScalesTheBaseOrThePositions) {
  const Json base = with(read_json_document(absl::StrCat(kCases, "chatglm2/config.json"))->object,
                         {{"kv_channels", 8}, {"rope_ratio", 4}});
  const auto frequencies = [&](const Json& changes) {
    return chatglm2::read_config({.object = with(base, changes)})->rotary_frequencies;
  };
  EXPECT_THAT(frequencies(Json::object()), ElementsAre(1, FloatEq(0.005F)));
  const auto divided = ElementsAre(0.25F, FloatEq(0.0025F));
  EXPECT_THAT(frequencies({{"rope_ratio_scales", "positions"}}), divided);
  EXPECT_THAT(frequencies({{"_name_or_path", "THUDM/chatglm2-6b-32k"}}), divided);
  EXPECT_THAT(chatglm2::read_config({.object = base})->notes, ElementsAre(HasSubstr("multiplies")));
}

}  // namespace
}  // namespace lockstep::testing
