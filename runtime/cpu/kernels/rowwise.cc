#include <algorithm>

#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cpu/strip_program.h"
#include "runtime/device/blocks.h"

namespace lockstep::cpu {
namespace {

// Enough to pay for handing out a task.
constexpr int64_t kElementsPerTask = 16384;
// Tokens are dealt into slabs, each with a sum of its own. Their number ignores the threads.
constexpr int64_t kMostSlabs = 16;

class TokenWalk {
 public:
  explicit TokenWalk(const KernelCall& call) : call_(call), program_(call_, call.shard_index) {
    const int64_t size = divide_up(kElementsPerTask, call_.groups * call_.expression.widest());
    for_each_span(call_.tokens, size, [&](const TokenSpan& span) { spans_.push_back(span); });
  }

  const RowwiseCall& call() const { return call_; }
  int64_t groups_per_strip() const { return program_.groups_per_strip(); }
  int64_t spans() const { return std::ssize(spans_); }

  // Runs share `part` of `parts` of the tokens, and calls use(strip, runner) after each strip.
  template <typename Use>
  void run(const Primitives& primitives, Scratch& scratch, int64_t part, int64_t parts,
           Use use) const {
    StripRunner runner(program_, primitives, scratch.staged);
    for (int64_t index = spans() * part / parts; index < spans() * (part + 1) / parts; ++index) {
      const TokenSpan& span = spans_[index];
      const int64_t first = span.row * call_.tokens.shape[1] + span.first;
      for (int64_t token = first; token < first + span.count; ++token) {
        for (int64_t group = 0; group < call_.groups; group += groups_per_strip()) {
          const Strip strip = {token, group, std::min(groups_per_strip(), call_.groups - group)};
          runner.run(strip);
          use(strip, runner);
        }
      }
    }
  }

 private:
  const RowwiseCall call_;
  const StripProgram program_;
  std::vector<TokenSpan> spans_;
};

// A strip's results are stored after all of its inputs are read, so a result may replace an input.
void map_tokens(Workers& workers, const KernelCall& call) {
  const TokenWalk walk(call);
  const auto store = [&](const Strip& strip, const StripRunner& runner) {
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      const TensorView& output = call.outputs[index];
      const int64_t width = walk.call().expression.result_width(index);
      const int64_t offset = (strip.token * walk.call().groups + strip.first_group) * width;
      workers.primitives().narrow(runner.result(index), strip.groups * width, output.type,
                                  output.element(offset));
    }
  };
  const int64_t tasks = std::min<int64_t>(walk.spans(), 8 * workers.threads());
  workers.for_each_task(tasks, [&](int64_t task, Scratch& scratch) {
    walk.run(workers.primitives(), scratch, task, tasks, store);
  });
}

// In fixed point each group of each token is a contribution of its own, so that a row may be split
// anywhere. A float gradient, which may have few bits, gets the sum of them all.
template <typename Total>
std::vector<Total> add_up_contributions(Workers& workers, const KernelCall& call) {
  const TokenWalk walk(call);
  const int64_t width = walk.call().expression.result_width(0);
  const int64_t elements = GradientRule::sum_of(call).elements();
  const bool is_shared = elements == width;
  const int64_t columns = is_shared ? walk.groups_per_strip() * width : elements;
  const int64_t slabs = std::min(walk.spans(), kMostSlabs);
  std::vector<Total> partials(slabs * columns);
  workers.for_each_task(slabs, [&](int64_t slab, Scratch& scratch) {
    GradientRows rows = GradientSum(call).from(0);
    rows.type = std::is_same_v<Total, float> ? ElementType::kFloat32 : ElementType::kInt64;
    const auto add = [&](const Strip& strip, const StripRunner& runner) {
      const int64_t column = is_shared ? 0 : strip.first_group * width;
      rows.data = reinterpret_cast<std::byte*>(&partials[slab * columns + column]);
      workers.primitives().add_contribution(runner.result(0), strip.groups * width, rows, 0);
    };
    walk.run(workers.primitives(), scratch, slab, slabs, add);
  });
  std::vector<Total> totals(elements);
  for (auto partial = partials.begin(); partial != partials.end(); partial += elements) {
    std::transform(totals.begin(), totals.end(), partial, totals.begin(), std::plus<>());
  }
  return totals;
}

void rowwise_weight_grad(Workers& workers, const KernelCall& call) {
  const TensorView& sum = GradientRule::sum_of(call);
  if (sum.type == ElementType::kInt64) {
    const std::vector<int64_t> totals = add_up_contributions<int64_t>(workers, call);
    std::transform(totals.begin(), totals.end(), sum.as<int64_t>(), sum.as<int64_t>(),
                   std::plus<>());
  } else {
    const std::vector<float> totals = add_up_contributions<float>(workers, call);
    workers.primitives().add_contribution(totals.data(), std::ssize(totals),
                                          GradientSum(call).from(0), 0);
  }
}

}  // namespace

KernelTable rowwise_kernels() {
  return {{kRowwise, map_tokens}, {kRowwiseWeightGrad, rowwise_weight_grad}};
}

}  // namespace lockstep::cpu
