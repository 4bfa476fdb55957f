// The program of examples/custom_model, on weights that PyTorch has too.
#pragma once

#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {

class CustomModelTest : public JobTest {
 protected:
  // `variables` are for its environment, as NAME=value.
  Outcome train_example(const Json& keys, std::vector<std::string> variables = {}) {
    variables.insert(variables.end(), {program_path("../test/custom_model"), "train",
                                       absl::StrCat(kCases, "side_by_side_sft.json"),
                                       "--output_dir=out", "--overwrite_output_dir"});
    for (const auto& [key, value] : keys.items()) {
      variables.push_back("--" + key + "=" +
                          (value.is_string() ? value.get<std::string>() : value.dump()));
    }
    const CommandResult result = command("/usr/bin/env", variables);
    EXPECT_EQ(result.status, 0) << keys << "\n" << result.error;
    return Outcome::read(folder_ / "out");
  }

  const Json on_eight_ranks_ = with(pipeline(2), {{"devices", 8},
                                                  {"tensor_parallel_degree", 2},
                                                  {"sequence_parallel", true},
                                                  {"sharding", "stage3"}});
};

}  // namespace lockstep::testing
