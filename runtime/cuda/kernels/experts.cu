// Routing, and the products of experts.
#include "runtime/cuda/kernels/product.h"
#include "runtime/cuda/kernels/tree_sum.cuh"
#include "runtime/device/expert_operands.h"

namespace lockstep::cuda {
namespace {

void top_k(Queue& queue, const KernelCall& call) {
  const float* scores = call.inputs[0].as<float>();
  auto* mask = call.outputs[0].as<float>();
  auto* choices = call.outputs[1].as<int32_t>();
  const auto experts = static_cast<int>(call.inputs[0].width());
  const auto count = static_cast<int>(call.outputs[1].width());
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_threads(queue, run.count, [=] __device__(int64_t index) {
      const int64_t token = run.offset + index;
      choose_largest(scores + token * experts, experts, count, mask + token * experts,
                     choices + token * count);
    });
  }
}

void count_choices(Queue& queue, const KernelCall& call) {
  const int32_t* choices = call.inputs[0].as<int32_t>();
  const int64_t experts = call.outputs[0].shape[1];
  int64_t* counts = call.outputs[0].as<int64_t>() + call.integer("layer") * experts;
  for (const LiveRun run : joined_runs(call.inputs[0])) {
    launch_threads(queue, run.count, [=] __device__(int64_t index) {
      if (const int32_t choice = choices[run.offset + index]; choice >= 0 && choice < experts) {
        add_atomically(counts + choice, 1);
      }
    });
  }
}

void example_sum(Queue& queue, const KernelCall& call) {
  const int64_t width = call.inputs[0].width();
  for (int64_t row = 0; row < call.inputs[0].rows(); ++row) {
    const float* input = call.inputs[0].at(row);
    const int32_t* ends = call.inputs[1].at<int32_t>(row);
    float* result = call.outputs[0].at(row);
    launch_threads(queue, call.inputs[0].live_tokens(row) * width, [=] __device__(int64_t item) {
      sum_example(input + item % width, width, ends, item / width, result + item % width);
    });
  }
}

template <bool kIsInputGradient>
void multiply_groups(Queue& queue, const KernelCall& call) {
  const std::vector<GroupedProduct> groups =
      kIsInputGradient ? input_gradient_products(call) : forward_products(call);
  std::vector<Product> products;
  products.reserve(groups.size());
  for (const GroupedProduct& group : groups) {
    products.push_back({.rows = group.rows,
                        .columns = group.columns,
                        .terms = {group.terms.data(), group.terms.size()},
                        .result = group.result,
                        .right_is_depth_major = kIsInputGradient});
  }
  multiply(queue, products);
}

void grouped_weight_grad(Queue& queue, const KernelCall& call) {
  for (const GroupedProduct& matrix : weight_gradient_products(call)) {
    std::vector<Product> products;
    for (const ProductTerm& term : matrix.terms) {
      products.push_back(gradient_product(call, matrix.result, matrix.rows, matrix.columns));
      products.back().terms = {&term, 1};
    }
    multiply(queue, products);
  }
}

// A warp takes one token.
struct SlotSum {
  __device__ __forceinline__ void operator()(int64_t index) const {
    const int64_t token = first_token + index;
    for_each_pack_of_lane(width, [&](int64_t first, int count) {
      const Pack sum = tree_sum(grains, [&](int grain) {
        Pack of_grain{};
        for (int64_t choice = token * choice_count; choice < (token + 1) * choice_count; ++choice) {
          if (places[choice] >= 0 && (choices[choice] - first_expert) / grain_size == grain) {
            of_grain = of_grain + slots.load(places[choice] * width + first, count);
          }
        }
        return of_grain;
      });
      result.store(token * width + first, count, sum);
    });
  }

  Array slots;
  Array result;
  const int32_t* places;
  const int32_t* choices;
  int64_t first_token;
  int64_t width;
  int choice_count;
  int grains;
  int grain_size;
  int first_expert;
};

void combine_slots(Queue& queue, const KernelCall& call) {
  const auto attribute = [&](const char* name) { return static_cast<int>(call.integer(name)); };
  for (const LiveRun run : token_runs(call.outputs[0])) {
    launch_warps(queue, run.count,
                 SlotSum{Array(call.inputs[0]), Array(call.outputs[0]),
                         call.inputs[1].as<int32_t>(), call.inputs[2].as<int32_t>(), run.offset,
                         call.outputs[0].width(), static_cast<int>(call.inputs[2].width()),
                         attribute("grains"), attribute("grain_size"), attribute("first_expert")});
  }
}

}  // namespace

KernelTable expert_kernels() {
  return {{"top_k", top_k},
          {"count_choices", count_choices},
          {"example_sum", example_sum},
          {kGroupedLinear, multiply_groups<false>},
          {kGroupedInputGrad, multiply_groups<true>},
          {kGroupedWeightGrad, grouped_weight_grad},
          {kCombineSlots, combine_slots}};
}

}  // namespace lockstep::cuda
