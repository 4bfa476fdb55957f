#include "test/compiler/layout_draw.h"

#include "absl/strings/numbers.h"

namespace lockstep::testing {
namespace {

constexpr int kMostRanks = 16;

}  // namespace

int draw_count() {
  const char* text =
      std::getenv("LOCKSTEP_DRAWS");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  int count = 0;
  return text != nullptr && absl::SimpleAtoi(text, &count) ? count : 40;
}

LayoutDraw::LayoutDraw(int seed) : Dice(seed) {
  heads_ = one_of<DrawnHeads>({{8, 4, 6, 8, {1, 2, 4, 8}},
                               {4, 4, 8, 4, {1, 2, 4}},
                               {6, 3, 8, 6, {1, 3, 6}},
                               {9, 3, 4, 3, {1, 3}},
                               {16, 2, 4, 8, {2, 4, 8}},
                               {4, 1, 6, 4, {1, 2, 4}},
                               {2, 2, 16, 2, {1, 2}},
                               {5, 5, 6, 5, {1, 5}}});
  const int tensor = one_of(heads_.degrees);
  if (seed >= kContextSeeds) {
    context_ = std::min(one_of<int>({seed >= kExpertSeeds ? 1 : 4, 1, 2, 2, 3, 4, 8}),
                        kMostRanks / tensor);
  }
  const int per_row = tensor * std::max(context_, 1);
  const int most_ranks = seed >= kExpertSeeds ? 2 * kMostRanks : kMostRanks;
  const int pipeline = up_to(std::min(kMostRanks / per_row, seed >= kExpertSeeds ? 3 : 5));
  const int data = up_to(std::min(most_ranks / per_row / pipeline, 6));
  const int micro_batch = one_of<int>({1, 1, 2, 3});
  layout = {{"devices", per_row * pipeline * data},
            {"tensor_parallel_degree", tensor},
            {"sequence_parallel", chance(2)},
            {"per_device_train_batch_size", micro_batch},
            {"threads", per_row * pipeline * data * up_to(2)}};
  if (seed >= kContextSeeds) {
    layout["context_parallel_degree"] = context_;
    suits_manual_trainer = context_ == 1;
  }
  if (seed >= kExpertSeeds) {
    const int peers = up_to(data);
    layout["expert_parallel_degree"] = expert_ranks_ =
        data % peers == 0 && chance(2) ? peers : data;
  }
  rows_at_once_ = data * micro_batch;
  draw_pipeline(pipeline);
  layers_ = chunks_ + up_to(3) - 1;
  draw_sharding(data);
  draw_recompute();
}

void LayoutDraw::draw_job() {
  const int rows = rows_at_once_ * up_to(rows_at_once_ > 4 ? 4 : 7);
  job = {{"max_tensor_parallel_degree", heads_.grains},
         {"global_batch_size", rows},
         {"max_seq_len", 30 + up_to(120)},
         {"max_context_parallel_degree", up_to(4)},
         {"zero_padding", chance(2)},
         {"reference_free", chance(6)},
         {"sft_loss_ratio", chance(4) ? 0.5 : 0},
         {"max_steps", 2},
         {"scale_loss", 256},
         {one_of({"float32", "bf16", "fp16"}), true}};
  job.erase("float32");
  if (context_ > 0) {
    job.update({{"max_context_parallel_degree", context_ * up_to(2)},
                {"max_seq_len", 50 + up_to(250)},
                {"zero_padding", !chance(3)}});
  }
}

std::string LayoutDraw::draw_weight_split() {
  return one_of({"ColWiseParallel", "RowWiseParallel", "ColWiseParallel(gather_output=true)",
                 "RowWiseParallel(is_input_parallel=false)"});
}

std::string LayoutDraw::draw_annotation(const std::string& placement) {
  return one_of({"SequenceParallelBegin", "SequenceParallelEnd", "SequenceParallelEnable",
                 "SequenceParallelDisable", "PrepareLayerInput" + placement,
                 "PrepareLayerOutput" + placement});
}

std::string LayoutDraw::draw_placement() {
  return one_of({"(Shard(0))", "(Shard(1))", "(Shard(2))", "(Replicate)"});
}

void LayoutDraw::draw_pipeline(int stages) {
  const std::string schedule = one_of({"FThenB", "1F1B", "VPP", "ZBH1", "ZBV"});
  const int chunks = schedule == "VPP"      ? 1 + up_to(2)
                     : schedule == "FThenB" ? up_to(2)
                     : schedule == "ZBV"    ? 2
                                            : 1;
  layout.update({{"pipeline_parallel_degree", stages},
                 {"pipeline_schedule_mode", schedule},
                 {"virtual_pp_degree", chunks}});
  suits_manual_trainer &= stages == 1 || schedule == "1F1B";
  chunks_ = stages > 1 ? stages * chunks : 1;
}

void LayoutDraw::draw_sharding(int data) {
  const std::string sharding = one_of({"", "stage1", "stage2", "stage3"});
  const int degree = up_to(data);
  layout.update({{"sharding", sharding},
                 {"sharding_parallel_degree", data % degree == 0 && degree > 1 ? degree : -1}});
  suits_manual_trainer &= data == 1 || sharding <= "stage1";
}

void LayoutDraw::draw_recompute() {
  const std::string granularity = one_of({"", "full", "full_attn", "core_attn"});
  if (!granularity.empty()) {
    layout.update({{"recompute", true}, {"recompute_granularity", granularity}});
    layout["no_recompute_layers"] = chance(3) ? Json::array({up_to(layers_) - 1}) : Json::array();
  }
  suits_manual_trainer &= granularity.empty() || granularity == "full";
}

}  // namespace lockstep::testing
