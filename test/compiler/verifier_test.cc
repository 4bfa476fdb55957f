// Damaged plans are refused at load, with the ranks and instructions at fault.
#include "runtime/plan/plan_file.h"
#include "runtime/plan/plan_program.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

class VerifierTest : public PlanFixture {
 protected:
  void SetUp() override { start_from(with(pipeline(2), {{"tensor_parallel_degree", 2}})); }

  void start_from(const Json& keys) {
    plan_ = compiled(keys);
    ASSERT_OK(load_program(plan_, job(kDpoCase)));
  }

  std::string verdict() { return refusal_message(load_program(plan_, job(kDpoCase))); }

  int function_index(int stage, const std::string& name) {
    const auto& functions = plan_.stages(stage).functions();
    return static_cast<int>(std::ranges::find(functions, name, &plan::Function::name) -
                            functions.begin());
  }

  auto& instructions(int stage, const std::string& function) {
    return *plan_.mutable_stages(stage)
                ->mutable_functions(function_index(stage, function))
                ->mutable_instructions();
  }

  auto find(int stage, const std::string& function, const std::string& op, int skipped = 0) {
    return std::ranges::find_if(instructions(stage, function),
                                [&](const plan::Instruction& instruction) {
                                  return instruction.op() == op && skipped-- == 0;
                                });
  }

  auto& schedule(int stage) { return *plan_.mutable_stages(stage)->mutable_schedule(); }

  auto task(int stage, const std::string& function, int64_t micro_batch) {
    return std::ranges::find_if(schedule(stage), [&](const plan::Task& task) {
      return task.function() == function_index(stage, function) &&
             task.micro_batch() == micro_batch;
    });
  }

  plan::Plan plan_;
};

TEST_F(VerifierTest, AnOpThatTheDeviceLacks) {
  find(1, "forward.1", "rowwise")->set_op("c_split");
  EXPECT_THAT(verdict(), has_all("ranks 2-3, instruction 0 of forward.1 (c_split in "
                                 "reference.model.layers.2.input_layernorm)",
                                 "lacks"));
}

TEST_F(VerifierTest, ABufferOrAGroupOutOfBounds) {
  find(0, "forward.0", "embedding")->mutable_group()->add_axes();
  EXPECT_THAT(verdict(), has_all("ranks 0-1", "embedding", "outside the mesh"));
  find(0, "forward.0", "embedding")->mutable_outputs(0)->set_shape(0, 1 << 30);
  EXPECT_THAT(verdict(), has_all("ranks 0-1", "embedding", "outside the arena"));
}

TEST_F(VerifierTest, ABatchTooLargeToCount) {
  plan_.mutable_layout()->set_micro_batch(INT64_MAX);
  EXPECT_THAT(verdict(), has_all("no layout"));
}

TEST_F(VerifierTest, ADroppedReceive) {
  schedule(1).erase(task(1, "receive.forward.1", 7));
  EXPECT_THAT(verdict(), has_all("ranks 0-1, instruction 0 of send.forward.0", "micro-batch 7",
                                 "no partner on ranks 2-3"));
  schedule(1).erase(task(1, "receive.forward.1", 3));
  EXPECT_THAT(verdict(),
              has_all("send.forward.0", "micro-batch 3", "would meet ranks 2-3", "micro-batch 4"));
}

TEST_F(VerifierTest, ATransferOfAnotherSize) {
  find(0, "receive.backward.0", "receive")->mutable_outputs(0)->set_shape(2, 64);
  EXPECT_THAT(verdict(), has_all("ranks 2-3", "49152 bytes", "ranks 0-1", "24576 bytes"));
}

TEST_F(VerifierTest, TwoSwappedCollectivesWithinAStage) {
  std::iter_swap(find(1, "forward.1", "all_reduce"), find(1, "forward.1", "all_reduce", 1));
  EXPECT_THAT(
      verdict(),
      has_all("ranks 2-3", "of forward.1 (all_reduce in reference.model.layers.2.mlp.down_proj)",
              "not yet written"));
}

TEST_F(VerifierTest, TwoSwappedCollectivesBetweenStages) {
  std::iter_swap(find(1, "update", "all_reduce"), find(1, "update", "all_reduce", 1));
  EXPECT_THAT(verdict(), has_all("ranks 0-1", "of update (all_reduce in", "would meet ranks 2-3"));
}

TEST_F(VerifierTest, ACollectiveThatSomeRanksSkipOrOfTheWrongSize) {
  plan::Instruction& gather = *find(1, "forward.1", "all_gather");
  gather.mutable_outputs(0)->set_shape(2, 12);
  EXPECT_THAT(verdict(),
              has_all("ranks 2-3", "all_gather", "float32[1, 96, 12]", "needs 24 in dimension 2"));
  *gather.mutable_first_of() = gather.group();
  EXPECT_THAT(verdict(), has_all("ranks 2-3", "all_gather", "only some of the ranks"));
}

TEST_F(VerifierTest, ACollectiveWithoutItsWorkspaceCountsOrRows) {
  start_from({{"tensor_parallel_degree", 2}, {"devices", 4}});
  plan::Instruction& sum = *find(0, "micro_batch", "all_reduce");
  sum.set_workspace_bytes(4);
  EXPECT_THAT(verdict(), has_all("ranks 0-3", "all_reduce", "too small a workspace"));
  sum.mutable_group()->mutable_axes(0)->set_stride(2);
  EXPECT_THAT(verdict(), has_all("ranks 0-3", "all_reduce", "other rows"));
  sum.mutable_inputs(0)->set_live("nothing");
  EXPECT_THAT(verdict(), has_all("ranks 0-3", "all_reduce", "no input counts"));
}

TEST_F(VerifierTest, AMicroBatchThatIsLeftOutOrRunTwice) {
  start_from(Json::object());
  *schedule(0).Add() = plan::Task(schedule(0)[0]);
  EXPECT_THAT(verdict(), has_all("rank 0", "micro_batch runs 2 times on micro-batch 0"));
  schedule(0).RemoveLast();
  schedule(0)[0].set_count(7);
  EXPECT_THAT(verdict(), has_all("rank 0", "micro_batch runs 0 times on micro-batch 7"));
}

TEST_F(VerifierTest, TwoLiveBuffersThatOverlap) {
  start_from(Json::object());
  // The gate's result is still needed when the product beside it is written.
  plan::Instruction& products = *find(0, "micro_batch", "linears", 1);
  products.mutable_outputs(1)->set_offset(products.outputs(0).offset());
  EXPECT_THAT(verdict(),
              has_all("rank 0", "overwritten", "(linears in reference.model.layers.0.mlp"));
}

TEST_F(VerifierTest, TwoMicroBatchesInOnePlace) {
  *task(0, "forward.0", 1)->mutable_region_offsets() = task(0, "forward.0", 0)->region_offsets();
  EXPECT_THAT(verdict(), has_all("ranks 0-1", "forward.0", "micro-batch 1", "micro-batch 0"));
}

TEST_F(VerifierTest, AResultInAWeightsPlace) {
  plan::Instruction& norm = *find(1, "forward.1", "rowwise");
  norm.mutable_outputs(0)->set_offset(norm.inputs(1).offset());
  EXPECT_THAT(verdict(),
              has_all("ranks 2-3", "overwrites the global model.layers.2.input_layernorm.weight"));
}

TEST_F(VerifierTest, ABufferThatIsUsedInFlight) {
  const auto finish = find(0, "forward.0", "finish", 1);
  std::iter_swap(finish, finish + 1);
  EXPECT_THAT(verdict(),
              has_all("ranks 0-1", "(rowwise in", "in flight for ranks 0-1", "all_reduce"));
}

TEST_F(VerifierTest, WorkThatIsNeverFinished) {
  schedule(1).erase(task(1, "finish.send_next", 7));
  EXPECT_THAT(verdict(), has_all("ranks 2-3", "send.backward.1", "never finished"));
}

TEST_F(VerifierTest, AnOrderThatWouldWorkOnlyWithBufferedSends) {
  start_from(pipeline(4));
  // Two neighbours each wait for their send before they start the receive that the other needs.
  const auto move_after = [&](auto moved, auto place) {
    moved < place ? std::rotate(moved, moved + 1, place + 1)
                  : std::rotate(place + 1, moved, moved + 1);
  };
  move_after(task(2, "finish.send_next", 0), task(2, "send.forward.2", 0));
  move_after(task(2, "finish.send_next", 1), task(2, "send.forward.2", 1));
  move_after(task(2, "receive.backward.2", 0), task(2, "finish.send_next", 1));
  move_after(task(3, "finish.send_previous", 0), task(3, "send.backward.3", 0));
  ASSERT_OK(load_program(plan_, job(kDpoCase)));
  move_after(task(3, "receive.forward.3", 1), task(3, "finish.send_previous", 0));
  EXPECT_THAT(verdict(), has_all("deadlocks", "rank 2, instruction 0 of send.forward.2",
                                 "rank 3, instruction 0 of send.backward.3"));
}

TEST_F(VerifierTest, TheCommandsRefuseADamagedPlanBeforeAnyOutput) {
  schedule(1).erase(task(1, "receive.forward.1", 7));
  ASSERT_OK(write_plan(plan_, folder_ / "bad.plan", "runner"));
  for (const CommandResult& result : {command("lockstep-run", {"bad.plan", "--output_dir", "out"}),
                                      command("lockstep", {"inspect", "bad.plan"})}) {
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.error, has_all("no partner"));
  }
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out"));
}

}  // namespace
}  // namespace lockstep::testing
