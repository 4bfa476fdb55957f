#include <algorithm>

#include "runtime/cuda/back_end.h"

namespace lockstep::cuda {
namespace {

// A test holds these against the module's own table.
constexpr std::string_view kKernels[] = {
    // clang-format off
    "accumulate_squares", "accumulate_sum", "adamw", "adamw_sweep", "add_to", "attention",
    "attention_key_value_grad", "attention_query_grad", "cached_attention", "clear", "clip_scale",
    "combine_slots", "convert", "copy", "count_choices", "embedding", "embedding_grad",
    "example_sum", "grouped_input_grad", "grouped_linear", "grouped_weight_grad", "head_grad",
    "head_input_grad", "head_log_probs", "head_statistics", "linear", "linear_input_grad",
    "linear_weight_grad", "linears", "logit_statistics", "place_shard", "record", "rotary_angles",
    "rowwise", "rowwise_weight_grad", "sample", "segment_sum", "segment_sum_grad", "select_tokens",
    "select_tokens_grad", "slice", "sum_shards", "top_k", "zeros",
    // clang-format on
};

class GpuKernels final : public KernelSet {
 public:
  bool has_kernel(const std::string& name) const override {
    return std::ranges::find(kKernels, name) != std::end(kKernels);
  }
  std::string description() const override { return "cuda"; }
};

}  // namespace

std::unique_ptr<KernelSet> describe_kernels() { return std::make_unique<GpuKernels>(); }

}  // namespace lockstep::cuda
