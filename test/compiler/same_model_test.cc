// A model folder trains as the model that transformers makes of it, or the user hears why not.
#include <numeric>

#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kHead[] = "lm_head.weight";
constexpr char kEmbedding[] = "model.embed_tokens.weight";

Block whole(const std::vector<int64_t>& shape) {
  return {0, std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies()), 0,
          shape.back()};
}

std::vector<float> read_block(const WeightReader& reader, const std::string& name, Block block) {
  std::vector<float> values(block.rows * block.columns);
  EXPECT_EQ(reader.read(name, block, values.data(), block.columns), absl::OkStatus());
  return values;
}

class SameModelTest : public JobTest {
 protected:
  // Copies a model of test/cases to "model". Its embedding and its head become these multiples of
  // the embedding, where 0 leaves the tensor out.
  void write_model(const std::string& family, const Json& changes, std::array<float, 2> stored) {
    const fs::path source = kCases + family;
    folder_.write("model/config.json",
                  with(read_json_document(source / "config.json")->object, changes).dump(1));
    const WeightReader reader = WeightReader::open(source).value();
    const std::string embedding = family == "gpt2" ? "wte.weight" : kEmbedding;
    std::map<std::string, std::pair<std::string, float>> origins = {
        {embedding, {embedding, stored[0]}}, {kHead, {embedding, stored[1]}}};
    for (const auto& [name, tensor] : reader.tensors()) {
      origins.try_emplace(name, name, 1);
    }
    std::erase_if(origins, [](const auto& entry) { return entry.second.second == 0; });
    WeightWriter::Shapes shapes;
    for (const auto& [name, origin] : origins) {
      shapes[name] = reader.tensors().at(origin.first).shape;
    }
    const auto writer = WeightWriter::create(folder_ / "model/model.safetensors", shapes).value();
    for (const auto& [name, origin] : origins) {
      const Block block = whole(shapes[name]);
      std::vector<float> values = read_block(reader, origin.first, block);
      std::ranges::for_each(values, [&](float& value) { value *= origin.second; });
      ASSERT_OK(writer->write(name, block, values.data(), block.columns));
    }
    ASSERT_OK(writer->commit());
  }

  fs::path write_job(const Json& keys) {
    const Json base = {{"model_name_or_path", "model"},
                       {"train_dataset_path", absl::StrCat(kCases, "sft.jsonl")},
                       {"output_dir", "out"},
                       {"overwrite_output_dir", true},
                       {"task", "sft"},
                       {"max_length", 96},
                       {"max_steps", 1},
                       {"threads", 1}};
    return folder_.write("job.json", with(base, keys).dump(1));
  }

  CommandResult train(const Json& keys = Json::object()) {
    return command("lockstep", {"train", write_job(keys)});
  }

  std::vector<float> saved_row(const std::string& name, int64_t row) {
    const WeightReader reader = WeightReader::open(folder_ / "out").value();
    return read_block(reader, name, {row, 1, 0, reader.tensors().at(name).shape.back()});
  }

  CommandResult compile(const fs::path& job) {
    return command("lockstep", {"compile", job, "-o", "job.plan"});
  }
};

// test/outside/make_same_model_case.py writes the cases.
class StoredModelTest : public SameModelTest, public ::testing::WithParamInterface<int> {};

constexpr int kStoredCases = 13;

TEST_P(StoredModelTest, FollowsTransformers) {
  const std::vector<Json> cases = read_lines(absl::StrCat(kCases, "same_model.expected.jsonl"));
  ASSERT_EQ(cases.size(), kStoredCases);
  const Json& expected = cases[GetParam()];
  const std::string family = expected.at("model");
  write_model(family, expected.at("config"), expected.at("stored"));
  std::vector<std::string> arguments = {"train", kCases + family + "_sft.json", "--threads=1",
                                        "--model_name_or_path=model", "--output_dir=out"};
  for (const auto& [key, value] : expected.at("keys").items()) {
    arguments.push_back(absl::StrCat("--", key, "=", value.dump()));
  }
  const CommandResult result = command("lockstep", arguments);
  ASSERT_EQ(result.status, 0) << result.error;
  const std::vector<Json> lines = read_lines(folder_ / "out/metrics.jsonl");
  ASSERT_EQ(lines.size(), expected.at("lines").size());
  for (size_t step = 0; step < lines.size(); ++step) {
    for (const auto& [key, value] : expected["lines"][step].items()) {
      EXPECT_NEAR(lines[step].at(key), value, 2e-5 * value.get<double>()) << expected;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, StoredModelTest, ::testing::Range(0, kStoredCases));

TEST_F(SameModelTest, AnotherHeadUnderATiedFlagIsNamedAndSavedAsUntied) {
  write_model("gpt2", Json::object(), {1, 2});
  EXPECT_THAT(train().error, has_all("warning", "another lm_head.weight"));
  EXPECT_EQ(read_json_document(folder_ / "out/config.json")->object["tie_word_embeddings"], false);
  const Outcome direct = Outcome::read(folder_ / "out");
  // Compiling reads no weights, so the run finds out.
  ASSERT_EQ(compile("job.json").status, 0);
  const CommandResult refused = command("lockstep-run", {"job.plan"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.error, has_all("model.safetensors", "--tie_word_embeddings false"));
  ASSERT_EQ(
      compile(write_job({{"tie_word_embeddings", false}, {"tensor_parallel_degree", 2}})).status,
      0);
  ASSERT_EQ(command("lockstep-run", {"job.plan"}).status, 0);
  EXPECT_TRUE(same_bits(direct, Outcome::read(folder_ / "out")));
}

// The first release trained the second folder as the first.
TEST_F(SameModelTest, ARunThatBeganWithATiedHeadResumesWithIt) {
  write_model("gpt2", Json::object(), {1, 1});
  ASSERT_EQ(train({{"max_steps", 2}, {"save_steps", 1}}).status, 0);
  const Outcome unbroken = Outcome::read(folder_ / "out");
  write_model("gpt2", Json::object(), {1, 2});
  const CommandResult resumed =
      train({{"max_steps", 2}, {"resume_from_checkpoint", "out/checkpoint-1"}});
  ASSERT_EQ(resumed.status, 0) << resumed.error;
  EXPECT_THAT(resumed.out, has_all("lm_head.weight differs", "left out", "Resuming"));
  EXPECT_TRUE(same_bits(unbroken, Outcome::read(folder_ / "out")));
}

TEST_F(SameModelTest, AnUntiedHeadThatIsMissingStartsAtRandomWithAWarning) {
  write_model("llama", Json::object(), {1, 0});
  const CommandResult result = train({{"learning_rate", 0}});
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(result.out, has_all("warning", "head starts at random", "tie_word_embeddings"));
  EXPECT_THAT(saved_row(kHead, 5), Not(Contains(0)));
  EXPECT_NE(saved_row(kHead, 5), saved_row(kEmbedding, 5));
  write_model("llama", {{"tie_word_embeddings", true}}, {0, 0});
  EXPECT_THAT(train().error, has_all("lack the tensor", kEmbedding));
}

TEST_F(SameModelTest, ThePaddingRowStartsAsZerosAndStaysSoUnlessTheHeadIsTied) {
  const Json keys = {{"continue_training", false}, {"global_batch_size", 4}};
  write_model("llama", {{"pad_token_id", -1}, {"num_hidden_layers", 1}}, {1, 1});
  ASSERT_EQ(train(keys).status, 0);
  EXPECT_THAT(saved_row(kEmbedding, 511), Each(0));
  EXPECT_THAT(saved_row(kEmbedding, 510), Not(Contains(0)));
  ASSERT_EQ(train(with(keys, {{"learning_rate", 0}})).status, 0);
  EXPECT_THAT(saved_row(kHead, 511), Not(Contains(0)));
  ASSERT_EQ(train(with(keys, {{"tie_word_embeddings", true}})).status, 0);
  EXPECT_THAT(saved_row(kEmbedding, 511), Not(Each(0)));
}

TEST_F(SameModelTest, ThePaddingRowHasTheSameBitsOnEveryLayoutAndByHand) {
  const Json split = {{"devices", 4}, {"tensor_parallel_degree", 2}, {"sharding", "stage1"}};
  const Json by_width = {
      {"tensor_parallel_degree", 2},
      {"parallelize",
       {{"mp_config", {{"parallelize_plan", {{"model.embed_tokens", "ColWiseParallel"}}}}}}}};
  for (const bool is_tied : {false, true}) {
    const fs::path file = small_job({{"pad_token_id", 511}, {"tie_word_embeddings", is_tied}});
    const Json keys = {{"max_steps", 2}, {"bf16", is_tied}};
    const Outcome alone = run(file, keys);
    for (const Json& layout :
         {with(split, {{"sharding", "stage3"}}), with(split, {{"engine", "manual"}}),
          is_tied ? Json{{"pipeline_parallel_degree", 2}} : by_width}) {
      EXPECT_TRUE(same_bits(alone, run(file, with(keys, layout)))) << layout;
    }
  }
}

TEST_F(SameModelTest, ASettingThatChangesEveryFamilyIsRefused) {
  const Json settings = {{"is_causal", false},
                         {"per_layer_config", {{"0", {{"intermediate_size", 8}}}}},
                         {"transformers_weights", "other.safetensors"}};
  for (const auto& [key, value] : settings.items()) {
    const Json config = {{key, value}};
    for (const fs::path& job :
         {small_job(config), small_gpt2_job(config), small_chatglm2_job(config)}) {
      const CommandResult result = compile(job);
      EXPECT_EQ(result.status, 2);
      EXPECT_THAT(result.error, has_all("config.json:", key));
    }
  }
}

TEST_F(SameModelTest, AKeyThatIsNeitherUsedNorHarmlessIsNamed) {
  const Json config = {
      {"logit_scale", 4}, {"use_cache", true}, {"is_causal", true}, {"x", nullptr}};
  for (const fs::path& job :
       {small_job(config), small_gpt2_job(config), small_chatglm2_job(config)}) {
    EXPECT_THAT(compile(job).error, HasSubstr(R"(not known, and are not used: "logit_scale". )"));
  }
  const fs::path job = small_job(
      {{"rope_parameters", {{"full_attention", {{"rope_theta", 5}}}}}, {"pad_token_id", 515}});
  EXPECT_THAT(command("lockstep", {"train", job, "--engine=manual", "--max_steps=1"}).error,
              has_all("rope_parameters/full_attention", "pad_token_id 515 is none of"));
  for (const char* name : {"llama", "gpt2", "chatglm2"}) {
    EXPECT_THAT(compile(absl::StrCat(kCases, name, "_sft.json")).error,
                Not(HasSubstr("config.json")));
  }
}

TEST_F(SameModelTest, Gpt2TakesTheNamesThatAllFamiliesShare) {
  const fs::path job = small_gpt2_job({{"num_hidden_layers", 1}});
  const auto has_second_layer = [&](const char* argument) {
    EXPECT_EQ(
        command("lockstep", {"train", job, "--output_dir=out", "--max_steps=1", argument}).status,
        0);
    return WeightReader::open(folder_ / "out")->tensors().contains("transformer.h.1.ln_1.bias");
  };
  EXPECT_FALSE(has_second_layer("--threads=1"));
  EXPECT_TRUE(has_second_layer("--num_hidden_layers=2"));
}

}  // namespace
}  // namespace lockstep::testing
