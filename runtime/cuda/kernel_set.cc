#include <algorithm>

#include "runtime/cuda/back_end.h"

namespace lockstep::cuda {
namespace {

// A test holds these against the module's own table.
constexpr std::string_view kKernels[] = {
    // clang-format off
    "accumulate_squares", "accumulate_sum", "adamw", "add", "add_to", "attention",
    "attention_key_value_grad", "attention_query_grad", "broadcast", "clear", "clip_scale",
    "constant", "convert", "copy", "embedding", "embedding_grad", "greater", "head_grad",
    "head_log_probs", "head_statistics", "linear", "linear_input_grad", "linear_weight_grad",
    "log_sigmoid", "log_sigmoid_grad", "multiply", "place_shard", "rms_norm", "rms_norm_input_grad",
    "rms_norm_weight_grad", "rotary", "rotary_angles", "segment_sum", "segment_sum_grad",
    "select_tokens", "select_tokens_grad", "silu", "silu_grad", "slice", "subtract", "sum_shards",
    "swiglu", "swiglu_grad", "zeros", "add_bias", "bias_grad", "divide", "exp", "log_complement",
    "linears", "add_rms_norm", "adamw_sweep", "record", "center", "gelu", "gelu_grad", "dropout",
    "head_input_grad",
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
