// Bad input gets exit status 2, a message with the place and the fix, and no output folder.
#include "runtime/io/file.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

class RefusalsTest : public JobTest {
 protected:
  std::string refuse(std::vector<std::string> arguments, const std::string& file = kDpoCase) {
    arguments.insert(arguments.begin(), {"train", file, "--output_dir", "out"});
    const CommandResult result = command("lockstep", arguments);
    EXPECT_EQ(result.status, 2) << result.error;
    EXPECT_EQ(result.out, "");
    EXPECT_THAT(result.error, has_all("\n  ")) << "the fix goes on a line of its own";
    EXPECT_FALSE(std::filesystem::exists(folder_ / "out"));
    return result.error;
  }

  // A copy of the case's model. Returns the arguments that name it.
  std::vector<std::string> model(const Json& config, size_t missing_bytes = 0) {
    const std::string weights = read_file(absl::StrCat(kCases, "llama/model.safetensors")).value();
    folder_.write("copy/model.safetensors", weights.substr(0, weights.size() - missing_bytes));
    const Json original = read_json_document(absl::StrCat(kCases, "llama/config.json"))->object;
    folder_.write("copy/config.json", with(original, config).dump(1));
    return {"--model_name_or_path", "copy"};
  }

  // A data file whose second line is `row`.
  std::vector<std::string> data(const std::string& row) {
    folder_.write("rows.jsonl",
                  "{\"prompt_ids\":[1],\"chosen_ids\":[2],\"rejected_ids\":[3]}\n" + row);
    return {"--train_dataset_path", "rows.jsonl"};
  }
};

TEST_F(RefusalsTest, AMissingFile) {
  EXPECT_THAT(refuse({}, "gone.json"), has_all("gone.json"));
  EXPECT_THAT(refuse({"--train_dataset_path", "gone.jsonl"}),
              has_all("train_dataset_path gone.jsonl"));
  EXPECT_THAT(refuse({"--model_name_or_path", "./gone"}), has_all("model_name_or_path ./gone"));
  EXPECT_THAT(refuse({"--tokenizer_name_or_path", "./gone"}),
              has_all("tokenizer_name_or_path ./gone"));
  EXPECT_THAT(refuse({"--continue_training", "true"}, kExample), has_all("model.safetensors"));
}

TEST_F(RefusalsTest, AMalformedRow) {
  EXPECT_THAT(refuse(data("{\"prompt_ids\": [1,")), has_all("rows.jsonl:2"));
  EXPECT_THAT(refuse(data(R"({"prompt_ids":[1],"chosen_ids":[2]})")),
              has_all("rows.jsonl:2", "rejected_ids"));
}

TEST_F(RefusalsTest, ATokenIdOutOfRange) {
  EXPECT_THAT(refuse(data(R"({"prompt_ids":[1],"chosen_ids":[512],"rejected_ids":[3]})")),
              has_all("rows.jsonl:2", "chosen_ids", "512"));
}

TEST_F(RefusalsTest, ATruncatedCheckpoint) {
  EXPECT_THAT(refuse(model(Json::object(), 1000)), has_all("copy/model.safetensors", "1447224"));
}

TEST_F(RefusalsTest, ALossThatNobodyRegistered) {
  const auto error = [&](const char* file, const char* engine) {
    return refusal_message(train_into("out", absl::StrCat(kCases, file),
                                      {{"loss_type", "bco_pair"}, {"engine", engine}}));
  };
  EXPECT_THAT(error("llama_dpo.json", "auto"), has_all("loss_type", "bco_pair", "nca_pair"));
  EXPECT_THAT(error("llama_sft.json", "auto"), has_all("bco_pair", "Remove the key"));
  EXPECT_THAT(error("llama_sft.json", "manual"), has_all("does not have this loss_type"));
}

TEST_F(RefusalsTest, ACheckpointOfAnotherModel) {
  EXPECT_THAT(refuse(model({{"num_hidden_layers", 5}})), has_all("lack", "model.layers.4."));
  EXPECT_THAT(refuse(model({{"num_hidden_layers", 3}})), has_all("model.layers.3.", "no place"));
  EXPECT_THAT(refuse(model({{"vocab_size", 513}})),
              has_all("lm_head.weight", "[512, 128]", "[513, 128]"));
  EXPECT_THAT(refuse(model({{"model_type", "mamba"}})), has_all("config.json:2", "mamba"));
  EXPECT_THAT(refuse({"--hidden_size", "64"}), has_all("hidden_size 64", "continue_training"));
}

// The tests hide any GPU. The reason depends on whether the toolkit and a driver are here.
TEST_F(RefusalsTest, AGpuThatIsNotThere) {
  EXPECT_THAT(refuse({"--device", "cuda"}),
              ::testing::ContainsRegex("device cuda cannot run here: .*(Toolkit|driver|no GPU)"));
}

TEST_F(RefusalsTest, AnUnknownKey) {
  EXPECT_THAT(refuse({}, folder_.write("job.json", "{\n\"warmup_step\": 1}")),
              has_all("job.json:2", "warmup_step", "warmup_steps"));
}

TEST_F(RefusalsTest, ADegreeThatDoesNotFit) {
  for (const char* engine : {"auto", "manual"}) {
    EXPECT_THAT(
        refuse({"--tensor_parallel_degree", "3", "--engine", engine}),
        has_all("tensor_parallel_degree 3", "8 attention heads in 4 KV groups", "1, 2, 4, 8"));
  }
}

TEST_F(RefusalsTest, APipelineThatDoesNotFit) {
  EXPECT_THAT(refuse({"--pipeline_parallel_degree", "5"}),
              has_all("command line: pipeline_parallel_degree 5", "only 4 layers"));
  EXPECT_THAT(refuse({"--pipeline_parallel_degree", "3", "--pipeline_schedule_mode", "ZBV"}),
              has_all("needs 6 chunks", "another schedule"));
  EXPECT_THAT(refuse({"--pipeline_parallel_degree", "2", "--pipeline_schedule_mode", "ZBH1",
                      "--virtual_pp_degree", "2"}),
              has_all("virtual_pp_degree 2", "ZBH1"));
  EXPECT_THAT(refuse({"--pipeline_parallel_degree", "2", "--devices", "3"}),
              has_all("devices 3", "pipeline_parallel_degree 2"));
  const auto spec = [&](const std::string& text) {
    return refuse({"--pipeline_parallel_degree", "2", "--parallelize",
                   R"({"pp_config": {"split_spec": )" + text + "}}"});
  };
  EXPECT_THAT(spec(R"("model.layer")"), has_all("parallelize", "Near names: model.layers"));
  EXPECT_THAT(spec(R"({"model.layers.[12]": "END"})"), has_all("2 split point(s)", "Give it 1"));
  EXPECT_THAT(spec(R"({"model.layers.1": "MIDDLE"})"), has_all("MIDDLE", "BEGINNING or END"));
}

TEST_F(RefusalsTest, SettingsThatContradictEachOtherOrTheModel) {
  EXPECT_THAT(refuse({"--bf16", "--fp16"}), has_all("bf16", "fp16"));
  EXPECT_THAT(refuse({"--recompute", "--no_recompute_layers", "1,4"}),
              has_all("names layer 4", "0 to 3"));
  EXPECT_THAT(
      refuse({"--sharding", "stage1", "--parallelize", R"({"dp_config": {"sharding_level": 3}})"}),
      has_all("sharding stage1", "sharding_level 3"));
  EXPECT_THAT(refuse({"--engine", "manual", "--sharding", "stage2", "--devices", "2"}),
              has_all("only sharding is stage1"));
}

TEST_F(RefusalsTest, TooLittleMemory) {
  EXPECT_THAT(refuse({"--memory_limit", "1MiB"}),
              has_all("memory_limit 1MiB", "needs", "weights 2.75 MiB", "reference", "gradients",
                      "optimizer", "activations"));
  EXPECT_THAT(refuse({"--memory_limit", "11MiB", "--pipeline_parallel_degree", "2"}),
              has_all("each rank of stage 0"));
  EXPECT_THAT(refuse({"--max_seq_len", "4000000", "--global_batch_size", "4096",
                      "--per_device_train_batch_size", "4096"}),
              has_all("the machine has"));
}

TEST_F(RefusalsTest, APlanThatMatchesNothing) {
  const auto plan = [](const std::string& entry) -> std::vector<std::string> {
    return {"--parallelize", R"({"mp_config": {"parallelize_plan": {)" + entry + "}}}"};
  };
  EXPECT_THAT(refuse(plan(R"("lm_heads": "ColWiseParallel")")),
              has_all("lm_heads", "Near names: lm_head"));
  EXPECT_THAT(refuse(plan(R"("lm_head": "Sideways")")), has_all("Sideways", "RowWiseParallel"));
  EXPECT_THAT(refuse(plan(R"x("lm_head": "PrepareLayerOutput(Shard(2))")x")),
              has_all("command line: parallelize: PrepareLayerOutput on lm_head", "below 2"));
  EXPECT_THAT(refuse(plan(R"("lm_head": "ColWiseParallel", "lm_head": "RowWiseParallel")")),
              has_all("lm_head", "given twice"));
  EXPECT_THAT(refuse(plan(R"("lm_head": [])")), has_all("lm_head", "unknown plan []"));
  EXPECT_THAT(refuse(plan(R"("(": "ColWiseParallel")")), has_all("not a regular expression"));
}

TEST_F(RefusalsTest, AnOutputThatWouldReplaceAnInput) {
  const std::string rows = read_file(absl::StrCat(kCases, "pairs.jsonl")).value();
  const std::string file = folder_.write("kept/metrics.jsonl", rows);
  EXPECT_THAT(
      refuse({"--train_dataset_path", file, "--output_dir", "kept", "--overwrite_output_dir"}),
      has_all("output_dir kept", file));
  const CommandResult result = command("lockstep", {"compile", kDpoCase, "-o", file});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.error, has_all(file, "not a plan"));
  EXPECT_EQ(read_file(file).value(), rows);
}

TEST_F(RefusalsTest, AnOverrideOfTheShapeThatCannotWork) {
  EXPECT_THAT(refuse({"--continue_training", "false", "--num_attention_heads", "6"}),
              has_all("command line: num_attention_heads 6", "does not divide"));
}

TEST_F(RefusalsTest, AnOutputFolderThatHoldsTheModel) {
  std::vector<std::string> arguments = model(Json::object());
  arguments.insert(arguments.end(), {"--output_dir", "copy/.", "--overwrite_output_dir"});
  EXPECT_THAT(refuse(arguments), has_all("output_dir", "another folder"));
  EXPECT_TRUE(std::filesystem::exists(folder_ / "copy/model.safetensors"));
}

}  // namespace
}  // namespace lockstep::testing
