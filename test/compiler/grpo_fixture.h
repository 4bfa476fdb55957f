// What the tests of sampling share.
#pragma once

#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {

inline std::string grpo_case() { return absl::StrCat(kCases, "llama_grpo.json"); }

// Turns the keys of any small job into those of GRPO. `variant` chooses among its options.
inline Json as_grpo(Json keys, int variant) {
  for (const char* key : {"max_seq_len", "zero_padding", "reference_free", "sft_loss_ratio",
                          "loss_type", "do_eval", "label_smoothing"}) {
    keys[key] = nullptr;
  }
  return with(keys, {{"task", "grpo"},
                     {"train_dataset_path", absl::StrCat(kCases, "pairs.jsonl")},
                     {"reward_funcs", {absl::StrCat(kCases, "rewards.py:mean_id")}},
                     {"disable_dropout", true},
                     {"num_generations", 2 + variant % 2},
                     {"max_prompt_len", 12 + variant % 7 * 10},
                     {"max_completion_length", variant % 11 == 0 ? 70 : 6},
                     {"beta", variant % 3 == 0 ? 0.1 : 0},
                     {"temperature", variant % 4 == 0 ? 1 : 0.7},
                     {"top_k", variant % 5 == 1 ? 20 : 0},
                     {"top_p", variant % 5 == 2 ? 0.8 : 1}});
}

inline void expect_no_gap(const Outcome& outcome) {
  for (const Json& line : outcome.metrics) {
    EXPECT_EQ(line.at("sampler_gap"), 0) << line;
  }
}

}  // namespace lockstep::testing
