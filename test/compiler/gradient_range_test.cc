// Finite gradients that the finest scale has no room for.
#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

class GradientRangeTest : public JobTest {
 protected:
  // Returns the log of the run on one device.
  std::string expect_trains(const fs::path& file, Json keys) {
    keys.update(
        {{"max_steps", 4}, {"save_steps", 1}, {"warmup_steps", 0}, {"tensor_digests", true}});
    EXPECT_EQ(train_into("out", file, keys), absl::OkStatus());
    const std::string log = log_.str();
    EXPECT_THAT(log, has_all("step 1 was taken again with more range"));
    const Outcome one_device = Outcome::read(folder_ / "out");
    const Outcome fast = run(file, with(keys, {{"numerics", "fast"}}));
    for (size_t step = 0; step < fast.metrics.size(); ++step) {
      for (const char* key : {"loss", "grad_norm"}) {
        const double expected = fast.metrics[step].at(key);
        EXPECT_NEAR(one_device.metrics.at(step).at(key), expected,
                    (step == 0 ? 1e-4 : 1e-3) * expected)
            << key << " at step " << step + 1;
      }
    }
    const Json split = with(pipeline(2), {{"tensor_parallel_degree", 2},
                                          {"sequence_parallel", true},
                                          {"devices", 8},
                                          {"sharding", "stage1"}});
    const bool suits_manual_trainer = !keys.contains("loss_type");
    EXPECT_TRUE(same_bits(one_device,
                          run(file, with(with(keys, split),
                                         {{"engine", suits_manual_trainer ? "manual" : "auto"}}))));
    // From a checkpoint with lowered scales, on another layout.
    fs::remove(folder_ / "out/summary.json");
    for (const char* later : {"checkpoint-2", "checkpoint-3", "checkpoint-4"}) {
      fs::remove_all(folder_ / "out" / later);
    }
    keys.update({{"tensor_parallel_degree", 2}, {"devices", 4}, {"sharding", "stage3"}});
    EXPECT_EQ(train_into("out", file, keys), absl::OkStatus());
    EXPECT_THAT(log_.str(), has_all("Resuming from", "checkpoint-1"));
    EXPECT_TRUE(same_bits(one_device, Outcome::read(folder_ / "out")));
    return log;
  }

  Json lowered_scales(int step) {
    return read_json_document(folder_ / absl::StrCat("out/checkpoint-", step, "/state.json"))
        ->object.at("fraction_bits");
  }

  // The Llama of test/cases, where token 1's embedding is zeros.
  std::string model_with_an_untrained_token() {
    const std::string source = absl::StrCat(kCases, "llama");
    folder_.write("model/config.json", read_file(source + "/config.json").value());
    const WeightReader reader = WeightReader::open(source).value();
    WeightWriter::Shapes shapes;
    for (const auto& [name, tensor] : reader.tensors()) {
      shapes[name] = tensor.shape;
    }
    const auto writer = WeightWriter::create(folder_ / "model/model.safetensors", shapes).value();
    for (const auto& [name, shape] : shapes) {
      const Block whole = {0, shape.size() == 1 ? 1 : shape.front(), 0, shape.back()};
      std::vector<float> values(whole.rows * whole.columns);
      EXPECT_EQ(reader.read(name, whole, values.data(), whole.columns), absl::OkStatus());
      if (name == "model.embed_tokens.weight") {
        std::fill_n(values.begin() + whole.columns, whole.columns, 0.0F);
      }
      EXPECT_EQ(writer->write(name, whole, values.data(), whole.columns), absl::OkStatus());
    }
    EXPECT_EQ(writer->commit(), absl::OkStatus());
    return (folder_ / "model").string();
  }
};

// Only the first row starts with that token. Without clipping, the steps after it show whether
// their own gradients, which are far smaller, still count.
TEST_F(GradientRangeTest, AnEmbeddingOfZerosFirstInARow) {
  std::string rows;
  for (int row = 0; row < 8; ++row) {
    const std::vector ids = {1 + row, 20, 30 + row, 40, 50, 60};
    rows += Json{{"input_ids", ids}, {"labels", ids}}.dump() + "\n";
  }
  const std::string log =
      expect_trains(absl::StrCat(kCases, "llama_sft.json"),
                    {{"model_name_or_path", model_with_an_untrained_token()},
                     {"train_dataset_path", folder_.write("rows.jsonl", rows).string()},
                     {"global_batch_size", 2},
                     {"max_grad_norm", 0}});
  EXPECT_THAT(log, has_all("the scale of model.embed_tokens.weight",
                           "step 2 was taken again at the finest scales"));
  EXPECT_TRUE(lowered_scales(1).contains("model.embed_tokens.weight"));
  EXPECT_TRUE(lowered_scales(2).empty());
}

TEST_F(GradientRangeTest, SppoHardOnAPairOf2048Tokens) {
  const auto reply = [](int stride) {
    std::vector<int> ids(1020);
    std::ranges::generate(ids, [&, index = 0]() mutable { return ++index * stride % 7; });
    return ids;
  };
  const Json pair = {
      {"prompt_ids", std::vector(9, 8)}, {"chosen_ids", reply(1)}, {"rejected_ids", reply(7)}};
  expect_trains(
      small_job({{"num_attention_heads", 2}, {"vocab_size", 16}, {"initializer_range", 0.02}}),
      {{"train_dataset_path", folder_.write("pair.jsonl", pair.dump() + "\n").string()},
       {"loss_type", "sppo_hard"},
       {"max_seq_len", 2048},
       {"global_batch_size", 2},
       {"learning_rate", 1e-6}});
}

TEST_F(GradientRangeTest, IpoAtATinyBetaKeepsItsScales) {
  const std::string log = expect_trains(kDpoCase, {{"loss_type", "ipo"}, {"beta", 1e-4}});
  EXPECT_THAT(log, ::testing::Not(has_all("finest")));
  EXPECT_FALSE(lowered_scales(4).empty());
}

// The loss starts at its steepest, so the first norm is proportional to both factors.
TEST_F(GradientRangeTest, AGradientThatIsLargeInEveryTensor) {
  const auto norm = [&](double factor) {
    const Json keys = {
        {"beta", factor}, {"pref_loss_ratio", factor}, {"max_steps", 1}, {"global_batch_size", 1}};
    return run(kDpoCase, keys).metrics.at(0).at("grad_norm").get<double>() / factor / factor;
  };
  const double plain = norm(1);
  EXPECT_NEAR(norm(0x1p30), plain, 1e-6 * plain);
}

TEST_F(GradientRangeTest, UnderALossScaleItIsNoOverflow) {
  const Json keys = {{"loss_type", "ipo"},    {"beta", 1e-5},   {"fp16", true},
                     {"scale_loss", 0x1p-10}, {"max_steps", 1}, {"global_batch_size", 2}};
  ASSERT_OK(train_into("out", kDpoCase, keys));
  EXPECT_THAT(log_.str(), has_all("step 1 was taken again with more range"));
  const double expected =
      run(kDpoCase, with(keys, {{"fp16", false}})).metrics.at(0).at("grad_norm");
  EXPECT_NEAR(Outcome::read(folder_ / "out").metrics.at(0).at("grad_norm"), expected,
              0.01 * expected);
}

}  // namespace
}  // namespace lockstep::testing
