#include "compiler/planner/memory_profile.h"

#include <cmath>

namespace lockstep::planner {
namespace {

struct Life {
  int64_t bytes = 0;
  double first = INFINITY;
  double last = 0;
};

// By storage and micro-batch.
using Lives = std::map<std::pair<int64_t, int64_t>, Life>;

// The times are counted from the function's start.
struct Use {
  const plan::Buffer* buffer;
  double start, end;
};

std::vector<Use> uses_in(const plan::Stage& stage, const plan::Function& function,
                         const FunctionPrice& price) {
  std::vector<bool> is_global;
  for (const plan::Global& global : stage.globals()) {
    is_global.resize(std::max<size_t>(is_global.size(), global.buffer().storage() + 1));
    is_global[global.buffer().storage()] = true;
  }
  std::map<int64_t, Use> by_storage;
  for (int index = 0; index < function.instructions_size(); ++index) {
    const plan::Instruction& instruction = function.instructions(index);
    for (const auto* buffers : {&instruction.inputs(), &instruction.outputs()}) {
      for (const plan::Buffer& buffer : *buffers) {
        if (buffer.storage() >= std::ssize(is_global) || !is_global[buffer.storage()]) {
          by_storage
              .try_emplace(buffer.storage(), Use{&buffer, index > 0 ? price.ends[index - 1] : 0})
              .first->second.end = price.ends[index];
        }
      }
    }
  }
  std::vector<Use> uses;
  std::ranges::transform(by_storage, std::back_inserter(uses),
                         [](const auto& entry) { return entry.second; });
  return uses;
}

std::vector<int64_t> most_in_slices(std::vector<std::pair<double, int64_t>> changes, double end,
                                    int slices) {
  std::ranges::sort(changes);
  std::vector<int64_t> most(slices);
  int64_t live = 0;
  auto change = changes.begin();
  for (int slice = 0; slice < slices; ++slice) {
    most[slice] = live;
    for (; change != changes.end() && change->first < end * (slice + 1) / slices; ++change) {
      most[slice] = std::max(most[slice], live += change->second);
    }
  }
  return most;
}

}  // namespace

std::vector<int64_t> live_bytes_over_time(const plan::Plan& plan, int stage,
                                          const verifier::StageTimes& times, const Prices& prices,
                                          double end, int slices) {
  std::map<const plan::Function*, std::vector<Use>> uses;
  std::vector<std::pair<double, int64_t>> changes;
  Lives carried;
  for (const verifier::Span& span : times.spans) {
    const auto [found, is_new] = uses.try_emplace(span.function);
    if (is_new) {
      found->second = uses_in(plan.stages(stage), *span.function, prices.of(stage, *span.function));
    }
    const double each = (span.end - span.start) / static_cast<double>(span.count);
    // Repeats that would fall into one slice look alike.
    const int64_t stride = std::max<int64_t>(span.count / slices, 1);
    for (int64_t run = 0; run < span.count; run += stride) {
      const double start = span.start + each * static_cast<double>(run);
      for (const Use& use : found->second) {
        if (use.buffer->region() != 0) {
          Life& life = carried[{use.buffer->storage(), span.micro_batch + run}];
          life = {bytes_of(*use.buffer), std::min(life.first, start + use.start), start + use.end};
        } else if (use.end > use.start) {
          changes.insert(changes.end(), {{start + use.start, bytes_of(*use.buffer)},
                                         {start + use.end, -bytes_of(*use.buffer)}});
        }
      }
    }
  }
  for (const auto& [instance, life] : carried) {
    changes.insert(changes.end(), {{life.first, life.bytes}, {life.last, -life.bytes}});
  }
  return most_in_slices(std::move(changes), end, slices);
}

}  // namespace lockstep::planner
