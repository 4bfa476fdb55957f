#include "runtime/cuda/rowwise/rowwise_kernels.h"

#include <algorithm>

#include "runtime/cuda/kernels/slabs.h"
#include "runtime/cuda/rowwise/libraries.h"

namespace lockstep::cuda {
namespace {

using generated::kSlabTokens;
using generated::kThreads;

// The kernels count threads in 32 bits.
constexpr int64_t kMostThreads = int64_t{1} << 30;
// The passing part of the scratch memory has the limits, and then the slabs.
constexpr int64_t kSlabBytes = kPassingScratchBytes - kBufferAlignment;

// The launches of one call.
class Launches {
 public:
  Launches(Queue& queue, const KernelCall& call, int64_t merged,
           const RowwiseKernels::Loaded& loaded)
      : queue_(queue),
        call_(call),
        parts_(call),
        groups_(parts_.groups / merged),
        loaded_(loaded) {}

  absl::Status run() {
    const int64_t at_once = most_tokens();
    if (at_once == 0) {
      return failure("one token of a rowwise op needs more scratch memory than a GPU has for it.\n",
                     "  Split the op, or its tensors' width of ", parts_.tokens.width(), ".");
    }
    if (parts_.is_weight_gradient) {
      find_limits(queue_, GradientRule::of(call_), queue_.passing<generated::Limits>());
    }
    for (const LiveRun run : token_runs(parts_.tokens)) {
      for (int64_t done = 0; done < run.count; done += at_once) {
        run_tokens(run.offset + done, std::min(at_once, run.count - done));
      }
    }
    return absl::OkStatus();
  }

 private:
  int64_t slab_width() const { return parts_.groups * parts_.expression.result_width(0); }

  int64_t most_tokens() const {
    const RowwiseSource& source = loaded_.source;
    int64_t most = kMostThreads / groups_ / std::max(source.group_threads, source.slab_threads);
    if (source.kept_floats > 0) {
      most = std::min(most, kProductScratchBytes / 4 / groups_ / source.kept_floats);
    }
    return parts_.is_weight_gradient ? std::min(most, kSlabBytes / 8 / slab_width() * kSlabTokens)
                                     : most;
  }

  // How far apart two tokens are in a tensor.
  int64_t token_elements(size_t tensor) const {
    const rowwise::Expression& expression = parts_.expression;
    if (tensor >= parts_.inputs.size()) {
      return parts_.groups * expression.result_width(tensor - parts_.inputs.size());
    }
    const rowwise::Node& input = expression.nodes[tensor];
    return is_weight(input.op) ? 0 : input.width * (is_grouped(input.op) ? parts_.groups : 1);
  }

  generated::Arguments arguments_for(int64_t first, int64_t count) const {
    generated::Arguments arguments = {
        .tokens = static_cast<unsigned>(count),
        .groups = static_cast<unsigned>(groups_),
        .first_group = static_cast<unsigned>(call_.shard_index * groups_),
        .site = static_cast<unsigned>(loaded_.source.site),
        .kept = reinterpret_cast<float*>(queue_.scratch)};
    const auto tensors = tensors_of(call_);
    for (size_t index = 0; index < tensors.size(); ++index) {
      arguments.tensors[index] = tensors[index]->element(first * token_elements(index));
    }
    if (parts_.is_weight_gradient) {
      arguments.limits = queue_.passing<generated::Limits>();
      arguments.fault = call_.outputs.back().as<int>();
      arguments.slabs = queue_.passing<std::byte>() + kBufferAlignment;
    }
    return arguments;
  }

  void run_tokens(int64_t first, int64_t count) {
    const generated::Arguments arguments = arguments_for(first, count);
    launch(loaded_.of_groups, count * groups_ * loaded_.source.group_threads, arguments);
    if (parts_.is_weight_gradient) {
      const int64_t slabs = divide_up(count, kSlabTokens);
      launch(loaded_.of_slabs, slabs * groups_ * loaded_.source.slab_threads, arguments);
      add_slabs(queue_, arguments.slabs, slabs * slab_width(), GradientRule::sum_of(call_));
    }
  }

  void launch(cudaKernel_t kernel, int64_t threads, generated::Arguments arguments) {
    if (threads > 0 && queue_.error.empty()) {
      void* address = &arguments;
      queue_.check(cudaLaunchKernel(kernel,
                                    dim3(static_cast<unsigned>(divide_up(threads, kThreads))),
                                    dim3(kThreads), &address, 0, queue_.stream));
    }
  }

  Queue& queue_;
  const KernelCall& call_;
  const RowwiseCall parts_;
  const int64_t groups_;  // Of the merged expression.
  const RowwiseKernels::Loaded& loaded_;
};

}  // namespace

absl::Status RowwiseKernels::launch(Queue& queue, const KernelCall& call) {
  const CallForm form = CallForm::of(call);
  ASSIGN_OR_RETURN(const Loaded* loaded, loaded_for(form));
  return Launches(queue, call, form.merged, *loaded).run();
}

absl::StatusOr<const RowwiseKernels::Loaded*> RowwiseKernels::loaded_for(const CallForm& form) {
  if (const auto found = loaded_.find(form); found != loaded_.end()) {
    return &found->second;
  }
  Loaded loaded = {write_source(form)};
  if (loaded.source.group_threads > 0) {
    ASSIGN_OR_RETURN(loaded.of_groups, load_kernel(loaded.source.text, kGroupsKernel, capability_));
  }
  if (loaded.source.slab_threads > 0) {
    ASSIGN_OR_RETURN(loaded.of_slabs, load_kernel(loaded.source.text, kSlabsKernel, capability_));
  }
  return &loaded_.emplace(form, std::move(loaded)).first->second;
}

}  // namespace lockstep::cuda
