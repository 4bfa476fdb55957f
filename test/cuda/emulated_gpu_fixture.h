// Trains small jobs through the real CUDA device, kernels and NCCL transport, on emulated GPUs.
#pragma once

#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {

using Words = std::vector<std::string>;

inline Json every_axis(const char* sharding = "stage2") {
  return with(pipeline(2), {{"devices", 8},
                            {"tensor_parallel_degree", 2},
                            {"sequence_parallel", true},
                            {"sharding", sharding}});
}

class EmulatedGpuTest : public JobTest {
 protected:
  // `settings` are the emulator's, as NAME=value.
  CommandResult start(const Json& keys, const Words& settings = {}) {
    return command("/usr/bin/env", words_for(keys, settings));
  }

  // The arguments of `env` that run the job.
  Words words_for(const Json& keys, const Words& settings) {
    Words words = {absl::StrCat("LOCKSTEP_CUDA_MODULE=", LOCKSTEP_EMULATOR),
                   "LOCKSTEP_EMULATED_REPORT=report.json"};
    words.insert(words.end(), variables_.begin(), variables_.end());
    for (const std::string& setting : settings) {
      words.push_back("LOCKSTEP_EMULATED_" + setting);
    }
    words.insert(words.end(), {absl::StrCat(LOCKSTEP_BIN_DIR, "/lockstep"), "train", file_,
                               "--output_dir=out", "--overwrite_output_dir"});
    const Json all = with(keys_, keys);
    for (const auto& [key, value] : all.items()) {
      words.push_back("--" + key + "=" +
                      (value.is_string() ? value.get<std::string>() : value.dump()));
    }
    return words;
  }

  Outcome on_gpus(const Json& keys, const Words& settings = {}) {
    const CommandResult result = start(keys, settings);
    EXPECT_EQ(result.status, 0) << keys << "\n" << result.error;
    return Outcome::read(folder_ / "out");
  }

  // The message of a refusal that comes before any output.
  std::string refuse(const Json& keys, const Words& settings = {}) {
    const CommandResult result = start(with(keys, {{"device", "cuda"}}), settings);
    EXPECT_EQ(result.status, 2);
    EXPECT_FALSE(std::filesystem::exists(folder_ / "out"));
    return result.error;
  }

  void expect_near_cpu(const Outcome& outcome, double tolerance,
                       const Json& keys = Json::object()) {
    const Outcome cpu =
        run(file_, with(keys, {{"max_steps", outcome.metrics.size()}, {"max_seq_len", 80}}));
    for (size_t step = 0; step < cpu.metrics.size(); ++step) {
      for (const char* key : {"loss", "grad_norm", "logps/chosen"}) {
        const double expected = cpu.metrics[step].at(key);
        EXPECT_NEAR(outcome.metrics[step].at(key), expected, tolerance * std::abs(expected)) << key;
      }
    }
  }

  Json summary(const char* key) {
    return read_json_document(folder_ / "out/summary.json")->object[key];
  }
  int64_t count(const char* name) {
    return read_json_document(folder_ / "report.json")->object.value(name, 0);
  }

  std::string file_ = small_job({{"hidden_size", 64},
                                 {"num_key_value_heads", 2},
                                 {"intermediate_size", 90},
                                 {"tie_word_embeddings", true}});
  Words variables_;  // Of the environment, beside the emulator's.
  Json keys_ = {{"max_seq_len", 80}, {"ddp_timeout", 60}, {"scale_loss", 256}, {"max_steps", 2}};
};

}  // namespace lockstep::testing
