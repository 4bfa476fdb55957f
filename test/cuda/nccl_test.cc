// How whole jobs use NCCL: its order, its memory and its failures. The emulated NCCL ends any job
// whose ranks do not share one order.
#include "test/cuda/emulated_gpu_fixture.h"

namespace lockstep::testing {
namespace {

TEST_F(EmulatedGpuTest, EarlyReceivesBreakNcclsOrderAndAreOnlyAChoice) {
  keys_.update(with(pipeline(2), {{"max_seq_len", 24}, {"max_steps", 1}}));
  const Outcome ordered = on_gpus(Json::object());
  variables_ = {"LOCKSTEP_EARLY_RECEIVES=1"};
  EXPECT_TRUE(same_bits(ordered, on_gpus(Json::object(), {"ORDER=free"})));
  EXPECT_THAT(start(Json::object()).error, has_all("only with NCCL_LAUNCH_ORDER_IMPLICIT"));
  variables_.emplace_back("NCCL_LAUNCH_ORDER_IMPLICIT=1");
  EXPECT_THAT(start(Json::object()).error, has_all("in one order, or else they deadlock"));
}

TEST_F(EmulatedGpuTest, EveryScheduleKeepsTheOrderAmongCollectivesAndInEvaluation) {
  keys_.update(with(task_keys("sft"), {{"num_hidden_layers", 4},
                                       {"max_seq_len", 24},
                                       {"max_steps", 1},
                                       {"global_batch_size", 6},
                                       {"use_cublas", false},
                                       {"do_eval", true},
                                       {"eval_iters", 1}}));
  const Outcome one = on_gpus(Json::object());
  for (const char* schedule : kScheduleNames) {
    const Json keys = with(every_axis("stage3"), pipeline(2, schedule));
    EXPECT_TRUE(same_bits(one, on_gpus(keys, {"STREAMS=random"}))) << schedule;
  }
}

TEST_F(EmulatedGpuTest, TheManualTrainerKeepsTheOrderWhetherOrNotItsPipelineFills) {
  keys_.update(with(task_keys("sft"), {{"num_hidden_layers", 4},
                                       {"max_seq_len", 24},
                                       {"max_steps", 1},
                                       {"do_eval", true},
                                       {"eval_iters", 1}}));
  for (const int rows : {1, 3, 6}) {
    keys_["global_batch_size"] = rows;
    const Outcome one = on_gpus(Json::object());
    EXPECT_TRUE(same_bits(one, on_gpus(with(pipeline(4), {{"engine", "manual"}})))) << rows;
  }
}

TEST_F(EmulatedGpuTest, ACommunicatorConnectsOnlyWhatItUsesAndBeforeTheFirstStep) {
  file_ = small_job({{"hidden_size", 64}, {"tie_word_embeddings", false}});
  keys_.update({{"max_seq_len", 24}, {"max_steps", 1}});
  // On each rank: one for the pair's activations, weights and sums alike.
  on_gpus({{"tensor_parallel_degree", 2}, {"sequence_parallel", true}});
  EXPECT_EQ(count("communicators"), 2);
  EXPECT_EQ(count("channels"), 2 * 16);
  EXPECT_EQ(count("late algorithms"), 0);
  // One for each direction, with no algorithm, and one for the sums.
  on_gpus(pipeline(2));
  EXPECT_EQ(count("communicators"), 2 * 3);
  EXPECT_EQ(count("channels"), 2 * (4 + 4 + 2));
  EXPECT_LE(count("algorithms"), 2 * 2);
  EXPECT_EQ(count("late algorithms"), 0);
}

TEST_F(EmulatedGpuTest, AJobThatLeavesNcclNoRoomIsRefused) {
  keys_.update({{"max_seq_len", 24}, {"max_steps", 1}, {"tensor_parallel_degree", 2}});
  variables_ = {"NCCL_MAX_CTAS=64"};
  for (const char* engine : {"auto", "manual"}) {
    EXPECT_THAT(refuse({{"engine", engine}}),
                has_all("GPU 0 (emulated)", "NCCL needs an estimated 4.00 GiB", "NCCL_MAX_CTAS"));
  }
  on_gpus(Json::object(), {"GPUS=1"});
  EXPECT_EQ(summary("transport"), "threads") << "ranks that share a GPU need no NCCL";
}

TEST_F(EmulatedGpuTest, RunningOutOfMemoryWhileConnectingIsExplained) {
  const CommandResult result = start(with(pipeline(2), {{"max_seq_len", 24}}), {"FAULT=memory"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.error, has_all("rank 1: NCCL found no memory", "NCCL_MAX_CTAS", "recompute"));
}

TEST_F(EmulatedGpuTest, LargePiecesGiveTheBitsOfOneGpu) {
  // The embedding's gradient is more than one of a CPU's pieces.
  file_ = small_job({{"hidden_size", 64}, {"vocab_size", 17000}, {"num_hidden_layers", 1}});
  keys_.update(
      with(task_keys("sft"), {{"max_seq_len", 12}, {"max_steps", 1}, {"global_batch_size", 2}}));
  const Json sharded = {{"devices", 2}, {"sharding", "stage2"}};
  const int64_t on_cpu =
      peak_bytes(make_program(job(file_, with(keys_, sharded)), {log_, {}})->memory);
  const Outcome one = on_gpus(Json::object());
  EXPECT_TRUE(same_bits(one, on_gpus(sharded, {"STREAMS=random"})));
  EXPECT_GT(summary("planned_peak_bytes")[0], on_cpu + kGpuScratchBytes + 17000 * 64 * 8);
}

TEST_F(EmulatedGpuTest, AStepAllocatesNothingAndWaitsOnlyForItsMetrics) {
  keys_.update(with(pipeline(2), {{"tensor_parallel_degree", 2}, {"max_seq_len", 24}}));
  const auto counts = [&](int steps, int rows) {
    on_gpus({{"max_steps", steps}, {"global_batch_size", rows}});
    return std::pair(count("allocations") + count("connections"), count("waits"));
  };
  const auto [allocations, waits] = counts(1, 1);
  EXPECT_EQ(counts(1, 5), std::pair(allocations, waits));
  EXPECT_EQ(counts(3, 1).first, allocations);
}

TEST_F(EmulatedGpuTest, AStuckOrDeadPeerEndsTheRunAndIsNamed) {
  keys_.update({{"tensor_parallel_degree", 2}, {"max_seq_len", 24}});
  const CommandResult stuck = start({{"ddp_timeout", 3}}, {"FAULT=hang"});
  EXPECT_EQ(stuck.status, 1);
  EXPECT_THAT(stuck.error, has_all("rank ", "no peer has answered for 3 s", "of micro_batch (all_",
                                   "among ranks 0, 1"));
  const CommandResult dead = start(Json::object(), {"FAULT=error"});
  EXPECT_EQ(dead.status, 1);
  EXPECT_THAT(dead.error,
              has_all("rank 0", "NCCL failed: remote process exited", "of micro_batch"));
}

}  // namespace
}  // namespace lockstep::testing
