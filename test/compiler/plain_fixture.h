// The run that all layouts, plans and fusions are held against.
#pragma once

#include "runtime/train/trainer.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {

class PlainFixture : public JobTest {
 protected:
  // One thread of one device, with no plan and no fusion. `keys` must give no layout.
  Outcome run_plain(const std::filesystem::path& file, const Json& keys) {
    const Job made = job(file, with(keys, {{"threads", 1}}));
    const Program program = make_program(made, {.remarks = log_, .is_plain = true}).value();
    EXPECT_EQ(program.layout.ranks(), 1);
    EXPECT_EQ(train(program, {log_, false, {}}), absl::OkStatus()) << keys;
    return Outcome::read(made.output_dir);
  }
};

}  // namespace lockstep::testing
