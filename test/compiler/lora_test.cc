// Adapters on their way in and out. curves_test.cc holds LoRA against PEFT's curve.
#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "test/compiler/mpirun.h"
#include "test/compiler/plain_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Key;

class LoraTest : public PlainFixture {
 protected:
  Json config_in(const std::string& run) {
    return read_json_document(folder_ / run / "adapter_config.json").value().object;
  }

  // The stored adapter, with other settings.
  Json starting_with(const Json& changes) {
    const std::filesystem::path stored = absl::StrCat(kCases, "lora");
    folder_.write(
        "start/adapter_config.json",
        with(read_json_document(stored / "adapter_config.json")->object, changes).dump(1));
    folder_.write("start/adapter_model.safetensors",
                  *read_file(stored / "adapter_model.safetensors"));
    return {{"lora_path", (folder_ / "start").string()}, {"max_steps", 1}};
  }

  const std::string sft_ = absl::StrCat(kCases, "llama_sft.json");
  const Json keys_ = {
      {"lora", true}, {"max_steps", 4}, {"learning_rate", 0.01}, {"warmup_steps", 0}};
};

TEST_F(LoraTest, ANewAdapterLeavesTheModelAsItIsAndItsReferenceNeedsNoWeights) {
  const Outcome adapted = run(kDpoCase, keys_);
  EXPECT_EQ(adapted.metrics[0].at("logps/chosen"),
            run(kDpoCase, {{"max_steps", 1}}).metrics[0].at("logps/chosen"));
  EXPECT_EQ(adapted.metrics[0].at("rewards/margins"), 0);
  EXPECT_NE(adapted.metrics[1].at("rewards/margins"), 0);
  ASSERT_OK_AND_ASSIGN(
      const plan::Plan plan,
      compile(job(kDpoCase,
                  with(keys_, {{"lora_rank", 3}, {"tensor_parallel_degree", 2}, {"bf16", true}})),
              {log_}));
  for (const plan::Global& global : plan.stages(0).globals()) {
    EXPECT_NE(global.role(), plan::Global::REFERENCE);
    if (global.role() == plan::Global::PARAMETER) {
      EXPECT_EQ(global.buffer().shape(global.source().ends_with("lora_A.weight") ? 0 : 1), 3)
          << global.source();
    }
    if (global.role() == plan::Global::FROZEN) {
      EXPECT_EQ(global.buffer().type(), plan::Buffer::BFLOAT16);
    }
  }
}

TEST_F(LoraTest, ACheckpointHoldsOnlyTheAdapterAndResumesOnAnotherLayout) {
  const Json keys = with(keys_, {{"save_steps", 2}, {"lora_dropout", 0.2}});
  ASSERT_OK(train_into("whole", sft_, keys));
  const std::filesystem::path checkpoint = folder_ / "whole/checkpoint-2";
  for (const char* file : {"adapter_model.safetensors", "first_moment/model.safetensors"}) {
    EXPECT_THAT(WeightReader::open_file(checkpoint / file)->tensors(),
                Each(Key(HasSubstr(".lora_"))));
  }
  EXPECT_FALSE(is_file(checkpoint / "model.safetensors"));
  EXPECT_TRUE(std::filesystem::equivalent(
      config_in("whole/checkpoint-2")["base_model_name_or_path"], absl::StrCat(kCases, "llama")));
  const Json resumed = with(keys, {{"resume_from_checkpoint", checkpoint.string()}});
  const Outcome second = run(
      sft_, with(resumed, {{"tensor_parallel_degree", 2}, {"sharding", "stage3"}, {"devices", 4}}));
  const Outcome whole = Outcome::read(folder_ / "whole");
  EXPECT_EQ(second.state_digest, whole.state_digest);
  EXPECT_TRUE(second.weights == whole.weights);
  EXPECT_NE(run(sft_, keys_).state_digest, whole.state_digest);
  EXPECT_THAT(refusal_message(train_into("other", sft_, with(resumed, {{"lora_alpha", 3}}))),
              HasSubstr("lora_alpha"));
}

TEST_F(LoraTest, AMergedModelHasTheLossOfTheModelWithItsAdapter) {
  for (const std::string name : {"llama_sft", "chatglm2_sft", "gpt2_sft"}) {
    const std::string file = absl::StrCat(kCases, name, ".json");
    ASSERT_OK(train_into(name, file, with(keys_, {{"rslora", true}})));
    ASSERT_EQ(command("lockstep", {"merge", name, "-o", name + "-merged"}).status, 0);
    const auto loss = [&](const Json& keys) -> double {
      return run(file, with(keys, {{"max_steps", 1}})).metrics[0].at("loss");
    };
    const double adapted = loss({{"lora_path", (folder_ / name).string()}});
    EXPECT_NEAR(loss({{"model_name_or_path", (folder_ / (name + "-merged")).string()}}), adapted,
                1e-5);
    EXPECT_GT(loss(Json::object()), adapted + 0.01);
  }
  EXPECT_THAT(command("lockstep", {"merge", "llama_sft", "-o", "gpt2_sft"}).error,
              HasSubstr("not empty"));
  const CommandResult misfit = command(
      "lockstep",
      {"merge", "llama_sft", "-o", "new", "--model_name_or_path", absl::StrCat(kCases, "qwen2")});
  EXPECT_EQ(misfit.status, 2);
  EXPECT_THAT(misfit.error, has_all("do not fit", "down_proj"));
}

TEST_F(LoraTest, ParityComparesAdapters) {
  const CommandResult result = command("lockstep", {"parity", absl::StrCat(kCases, "lora_dpo.json"),
                                                    "--devices", "2", "--max_steps", "2"});
  EXPECT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(result.out, has_all("no LoRA", "IDENTICAL"));
}

TEST_F(LoraTest, ARunKeepsTheCheckpointThatItsAdapterComesFrom) {
  ASSERT_OK(train_into("run", sft_, with(keys_, {{"save_steps", 2}})));
  for (const char* start : {"run/checkpoint-2", "run/checkpoint-2/adapter_model.safetensors"}) {
    const Json keys = {{"lora_path", (folder_ / start).string()}, {"overwrite_output_dir", true}};
    EXPECT_THAT(refusal_message(train_into("run", sft_, keys)), has_all("lora_path", "delete"));
  }
}

TEST_F(LoraTest, AnAdapterOfRandomWeightsIsNotMergedIntoStoredOnes) {
  ASSERT_OK(train_into("run", sft_, with(keys_, {{"continue_training", false}})));
  EXPECT_THAT(command("lockstep", {"merge", "run", "-o", "merged"}).error, HasSubstr("no base"));
}

TEST_F(LoraTest, ThePlannerTakesTargetsInLateLayers) {
  const CommandResult result =
      command("lockstep", {"plan", sft_, "--cluster", "2xA100-80", "--lora",
                           "--lora_target_modules", "layers.3.mlp.up_proj"});
  EXPECT_EQ(result.status, 0) << result.error;
}

TEST_F(LoraTest, TargetsAreEndingsOrExpressions) {
  const auto saved_targets = [&](const Json& targets) {
    EXPECT_EQ(
        train_into("run", sft_, with(keys_, {{"lora_target_modules", targets}, {"max_steps", 1}})),
        absl::OkStatus());
    return config_in("run")["target_modules"];
  };
  const Json both = Json::array({"q_proj", "v_proj"});
  EXPECT_EQ(saved_targets("v_proj, q_proj"), both);
  EXPECT_EQ(saved_targets(R"([".*q_proj.*", "self_attn.v_proj", "w_pack"])"), both);
  EXPECT_THAT(log_.str(), HasSubstr(R"("w_pack" matches no layer)"));
  EXPECT_EQ(saved_targets(R"(.*\.[3-9]{1,2}\..*up_proj)"),
            Json::array({"model.layers.3.mlp.up_proj"}));
  EXPECT_EQ(saved_targets("all").size(), 7);
}

TEST_F(LoraTest, OnlyTheLastStageMayHaveAnythingToTrain) {
  const Json keys = with(keys_, {{"lora_target_modules", "layers.3.mlp.down_proj"}});
  EXPECT_TRUE(same_bits(
      run_plain(sft_, keys),
      run(sft_,
          with(keys, {{"pipeline_parallel_degree", 2}, {"sharding", "stage2"}, {"devices", 4}}))));
}

TEST_F(LoraTest, WhatWouldTrainAnotherAdapterIsRefused) {
  const auto refusal_of = [&](const Json& keys) {
    return refusal_message(train_into("refused", sft_, keys));
  };
  EXPECT_THAT(refusal_of(with(keys_, {{"lora_target_modules", "query"}})),
              has_all("match no layer", "q_proj"));
  EXPECT_THAT(refusal_of(with(keys_, {{"lora_target_modules", "lm_head"}})), HasSubstr("the head"));
  EXPECT_THAT(refusal_of(with(keys_, {{"engine", "manual"}})), HasSubstr("no LoRA"));
  EXPECT_THAT(refusal_of(starting_with({{"use_dora", true}})),
              has_all("adapter_config.json:", "use_dora true"));
  EXPECT_THAT(refusal_of(starting_with({{"rank_pattern", {{"q_proj", 2}}}})),
              HasSubstr("rank_pattern"));
  EXPECT_THAT(refusal_of(starting_with({{"init_lora_weights", "pissa"}})), HasSubstr("pissa"));
  EXPECT_THAT(refusal_of(starting_with({{"r", 5}})), HasSubstr("has shape"));
  EXPECT_THAT(refusal_of(starting_with({{"layers_to_transform", 1}})), HasSubstr("has no place"));
  EXPECT_THAT(refusal_of({{"model_name_or_path", (folder_ / "start").string()}}),
              HasSubstr("is an adapter"));
  EXPECT_THAT(refusal_message(train_into("start", sft_, starting_with(Json::object()))),
              HasSubstr("would replace"));
}

TEST_F(LoraTest, APlanRunsUnderMpiAndOnlyWithTheSettingsThatItWasCompiledFor) {
  const std::string file = absl::StrCat(kCases, "lora_dpo.json");
  ASSERT_EQ(
      command("lockstep", {"compile", file, "-o", "job.plan", "--tensor_parallel_degree", "2"})
          .status,
      0);
  const CommandResult result =
      command(LOCKSTEP_MPIRUN, mpirun_arguments(2, {"./job.plan", "--output_dir", "mpi"}));
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_TRUE(same_bits(Outcome::read(folder_ / "mpi"), run_plain(file, Json::object())));
  starting_with({{"lora_alpha", 1}});
  EXPECT_THAT(command("lockstep-run", {"job.plan", "--lora_path", "start"}).error,
              HasSubstr("other settings of LoRA"));
}

}  // namespace
}  // namespace lockstep::testing
