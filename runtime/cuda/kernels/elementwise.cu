#include "common/numerics.h"
#include "runtime/cuda/kernels/packs.cuh"
#include "runtime/device/dropout.h"

namespace lockstep::cuda {
namespace {

// Applies function(inputs, outputs) to each element of one run.
template <int kInputs, int kOutputs, typename Function>
struct Mapping {
  __device__ __forceinline__ void operator()(int64_t pack) const {
    const int64_t first = pack * kPackSize;
    const int count = pack_count(first, size);
    Pack packs[kInputs + kOutputs];
#pragma unroll
    for (int input = 0; input < kInputs; ++input) {
      packs[input] = arrays[input].load(first, count);
    }
    for_each_in_pack([&](int index) {
      float values[kInputs + kOutputs] = {};
#pragma unroll
      for (int input = 0; input < kInputs; ++input) {
        values[input] = packs[input][index];
      }
      function(values, values + kInputs);
#pragma unroll
      for (int output = kInputs; output < kInputs + kOutputs; ++output) {
        packs[output][index] = values[output];
      }
    });
#pragma unroll
    for (int output = kInputs; output < kInputs + kOutputs; ++output) {
      arrays[output].store(first, count, packs[output]);
    }
  }

  Function function;
  int64_t size;
  Array arrays[kInputs + kOutputs];
};

template <int kInputs, int kOutputs = 1, typename Function>
void map(Queue& queue, const KernelCall& call, Function function) {
  for (const LiveRun run : joined_runs(call.outputs[0])) {
    Mapping<kInputs, kOutputs, Function> mapping = {function, run.count, {}};
    for (int index = 0; index < kInputs + kOutputs; ++index) {
      mapping.arrays[index] =
          Array(index < kInputs ? call.inputs[index] : call.outputs[index - kInputs], run.offset);
    }
    launch_threads(queue, divide_up(run.count, kPackSize), mapping);
  }
}

__device__ __forceinline__ float logistic(float x) { return 1 / (1 + expf(-x)); }

__device__ __forceinline__ float silu_slope(float x) {
  const float sigmoid = logistic(x);
  return sigmoid * (1 + x * (1 - sigmoid));
}

__device__ __forceinline__ float gelu_gate(float x) {
  return logistic(kGeluScale * x * (1 + kGeluCubic * x * x));
}

void constant(Queue& queue, const KernelCall& call) {
  const auto value = static_cast<float>(call.number("value"));
  map<0>(queue, call, [=] __device__(const float* /*in*/, float* out) { *out = value; });
}

void broadcast(Queue& queue, const KernelCall& call) {
  const float* value = call.inputs[0].as<float>();
  map<0>(queue, call, [=] __device__(const float* /*in*/, float* out) { *out = *value; });
}

void convert(Queue& queue, const KernelCall& call) {
  map<1>(queue, call, [] __device__(const float* in, float* out) { *out = *in; });
}

void add(Queue& queue, const KernelCall& call) {
  map<2>(queue, call, [] __device__(const float* in, float* out) { *out = in[0] + in[1]; });
}

void subtract(Queue& queue, const KernelCall& call) {
  map<2>(queue, call, [] __device__(const float* in, float* out) { *out = in[0] - in[1]; });
}

void multiply_elements(Queue& queue, const KernelCall& call) {
  map<2>(queue, call, [] __device__(const float* in, float* out) { *out = in[0] * in[1]; });
}

void greater(Queue& queue, const KernelCall& call) {
  map<2>(queue, call, [] __device__(const float* in, float* out) { *out = in[0] > in[1] ? 1 : 0; });
}

void divide(Queue& queue, const KernelCall& call) {
  map<2>(queue, call, [] __device__(const float* in, float* out) { *out = in[0] / in[1]; });
}

// The loss sees a handful of values a row, so these four can afford doubles.
void exponential(Queue& queue, const KernelCall& call) {
  map<1>(queue, call, [] __device__(const float* in, float* out) {
    *out = static_cast<float>(::exp(double{*in}));
  });
}

void log_complement(Queue& queue, const KernelCall& call) {
  map<1>(queue, call, [] __device__(const float* in, float* out) {
    *out = static_cast<float>(::log(-::expm1(double{*in})));
  });
}

void log_sigmoid(Queue& queue, const KernelCall& call) {
  map<1>(queue, call, [] __device__(const float* in, float* out) {
    const double x = *in;
    *out = static_cast<float>((x > 0 ? 0 : x) - log1p(exp(-fabs(x))));
  });
}

void log_sigmoid_grad(Queue& queue, const KernelCall& call) {
  map<2>(queue, call, [] __device__(const float* in, float* out) {
    *out = static_cast<float>(in[1] / (1 + exp(double{in[0]})));
  });
}

void silu(Queue& queue, const KernelCall& call) {
  map<1>(queue, call, [] __device__(const float* in, float* out) { *out = *in * logistic(*in); });
}

void silu_grad(Queue& queue, const KernelCall& call) {
  map<2>(queue, call,
         [] __device__(const float* in, float* out) { *out = in[1] * silu_slope(in[0]); });
}

// These two round what would pass from SiLU to the product, and back.
void swiglu(Queue& queue, const KernelCall& call) {
  const ElementType type = call.outputs[0].type;
  map<2>(queue, call, [=] __device__(const float* in, float* out) {
    *out = rounded_to(type, in[0] * logistic(in[0])) * in[1];
  });
}

void swiglu_grad(Queue& queue, const KernelCall& call) {
  const ElementType type = call.outputs[0].type;
  map<3, 2>(queue, call, [=] __device__(const float* in, float* out) {
    out[0] = rounded_to(type, in[2] * in[1]) * silu_slope(in[0]);
    out[1] = in[2] * rounded_to(type, in[0] * logistic(in[0]));
  });
}

void gelu(Queue& queue, const KernelCall& call) {
  map<1>(queue, call, [] __device__(const float* in, float* out) { *out = *in * gelu_gate(*in); });
}

void gelu_grad(Queue& queue, const KernelCall& call) {
  map<2>(queue, call, [] __device__(const float* in, float* out) {
    const float gate = gelu_gate(in[0]);
    const float inner_slope = kGeluScale * (1 + 3 * kGeluCubic * in[0] * in[0]);
    *out = in[1] * gate * (1 + in[0] * (1 - gate) * inner_slope);
  });
}

void dropout(Queue& queue, const KernelCall& call) {
  const Array input(call.inputs[0]);
  const Array result(call.outputs[0]);
  const DropoutRule rule(call);
  const int64_t width = call.inputs[0].width();
  const int64_t first_feature = call.shard_index * width;
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_warps(queue, run.count, [=] __device__(int64_t token) {
      const int64_t start = (run.offset + token) * width;
      const uint32_t seed = rule.seed(run.offset + token);
      for_each_pack_of_lane(width, [&](int64_t first, int count) {
        Pack pack = input.load(start + first, count);
        for_each_in_pack(
            [&](int index) { pack[index] *= rule.factor(seed, first_feature + first + index); });
        result.store(start + first, count, pack);
      });
    });
  }
}

void add_bias(Queue& queue, const KernelCall& call) {
  const Array input(call.inputs[0]);
  const Array bias(call.inputs[1]);
  const Array result(call.outputs[0]);
  const int64_t width = call.inputs[0].width();
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_warps(queue, run.count, [=] __device__(int64_t token) {
      const int64_t start = (run.offset + token) * width;
      for_each_pack_of_lane(width, [&](int64_t first, int count) {
        result.store(start + first, count,
                     input.load(start + first, count) + bias.load(first, count));
      });
    });
  }
}

void add_to(Queue& queue, const KernelCall& call) {
  for (const LiveRun run : joined_runs(call.outputs[0])) {
    const Array terms(call.inputs[0], run.offset);
    const Array sum(call.outputs[0], run.offset);
    launch_threads(queue, divide_up(run.count, kPackSize), [=] __device__(int64_t pack) {
      const int64_t first = pack * kPackSize;
      const int count = pack_count(first, run.count);
      if (sum.type == ElementType::kInt64) {
        auto* words = sum.at<int64_t>(first);
        store_pack(load_pack(words, count) + load_pack(terms.at<int64_t>(first), count), count,
                   words);
      } else {
        sum.store(first, count, sum.load(first, count) + terms.load(first, count));
      }
    });
  }
}

}  // namespace

KernelTable elementwise_kernels() {
  return {{"constant", constant},
          {"broadcast", broadcast},
          {"convert", convert},
          {"add", add},
          {"add_to", add_to},
          {"subtract", subtract},
          {"multiply", multiply_elements},
          {"greater", greater},
          {"divide", divide},
          {"add_bias", add_bias},
          {"exp", exponential},
          {"log_complement", log_complement},
          {"log_sigmoid", log_sigmoid},
          {"log_sigmoid_grad", log_sigmoid_grad},
          {"dropout", dropout},
          {"gelu", gelu},
          {"gelu_grad", gelu_grad},
          {"silu", silu},
          {"silu_grad", silu_grad},
          {"swiglu", swiglu},
          {"swiglu_grad", swiglu_grad}};
}

}  // namespace lockstep::cuda
