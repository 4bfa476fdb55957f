// Holds a drawn model and layout against one device in GRPO.
#pragma once

#include "test/compiler/grpo_fixture.h"
#include "test/compiler/layout_draw.h"
#include "test/compiler/plain_fixture.h"

namespace lockstep::testing {

// `run_plain` and `run` are the fixture's.
template <typename RunPlain, typename Run>
void expect_rollouts_of_one_device(const LayoutDraw& draw, int variant, RunPlain run_plain,
                                   Run run) {
  const Json job = as_grpo(draw.job, variant);
  const Json keys = with(with(job, draw.layout), {{"max_concurrent_replies", 1 + variant % 9}});
  SCOPED_TRACE(absl::StrCat("job ", keys.dump()));
  const Outcome one_device = run_plain(job);
  ASSERT_GT(one_device.metrics.at(1).at("grad_norm"), 0);
  expect_no_gap(one_device);
  EXPECT_TRUE(same_bits(one_device, run(keys)));
}

}  // namespace lockstep::testing
