// Kernels that follow indices: embeddings, selected tokens and segments of a row.
#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

// The token's row in this rank's shard of the table, or -1 if another rank has it.
int64_t local_entry(const KernelCall& call, int64_t entries, int64_t row, int64_t token) {
  const int64_t entry = *call.inputs[0].at<int32_t>(row, token) - call.shard_index * entries;
  return entry >= 0 && entry < entries ? entry : -1;
}

void embedding(Workers& workers, const KernelCall& call) {
  const TensorView& table = call.inputs[1];
  const int64_t width = table.shape[1];
  workers.for_each_token(call.outputs[0], [&](Floats& floats, int64_t row, int64_t token) {
    const int64_t entry = local_entry(call, table.shape[0], row, token);
    float* result = floats.write_token(call.outputs[0], row, token);
    if (entry < 0) {
      std::fill_n(result, width, 0.0F);
      return;
    }
    // Adding zero turns -0 into +0, as adding the other ranks' zeros would.
    const float* values = floats.read(table, entry * width, width);
    std::transform(values, values + width, result, [](float value) { return value + 0.0F; });
  });
}

void embedding_grad(Workers& workers, const KernelCall& call) {
  const TensorView& gradient = call.inputs[1];
  const GradientSum sum(call);
  const int64_t entries = call.outputs[0].shape[0];
  const int64_t padding =
      call.has("padding") ? call.integer("padding") - call.shard_index * entries : -1;
  // Tokens repeat, so each entry belongs to one task.
  const int64_t tasks = workers.threads();
  workers.for_each_task(tasks, [&](int64_t task, Scratch& scratch) {
    for (int64_t row = 0; row < gradient.rows(); ++row) {
      for (int64_t token = 0; token < gradient.live_tokens(row); ++token) {
        const int64_t entry = local_entry(call, entries, row, token);
        if (entry >= 0 && entry != padding && entry % tasks == task) {
          Floats floats(workers.primitives(), scratch.staged);
          workers.primitives().add_contribution(floats.read_token(gradient, row, token),
                                                gradient.width(), sum.from(entry), 0);
        }
      }
    }
  });
}

void zero_live_tokens(Workers& workers, const TensorView& view) {
  workers.for_each_piece(view, [&](int64_t offset, int64_t count) {
    std::fill(view.element(offset), view.element(offset + count), std::byte{0});
  });
}

void copy_token(const TensorView& source, int64_t row, int64_t token, const TensorView& destination,
                int64_t place) {
  std::copy_n(source.element(source.offset_of(row, token)),
              source.width() * element_bytes(source.type),
              destination.element(destination.offset_of(row, place)));
}

void select_tokens(Workers& workers, const KernelCall& call) {
  const TensorView& result = call.outputs[0];
  workers.for_each_token(result, [&](Floats& /*floats*/, int64_t row, int64_t index) {
    const int32_t token = *call.inputs[1].at<int32_t>(row, index);
    copy_token(call.inputs[0], row, token - call.inputs[0].first_token.value_or(0), result, index);
  });
}

void select_tokens_grad(Workers& workers, const KernelCall& call) {
  const TensorView& gradient = call.inputs[0];
  zero_live_tokens(workers, call.outputs[0]);
  workers.for_each_token(gradient, [&](Floats& /*floats*/, int64_t row, int64_t index) {
    const int32_t token = *call.inputs[1].at<int32_t>(row, index);
    copy_token(gradient, row, index, call.outputs[0],
               token - call.outputs[0].first_token.value_or(0));
  });
}

void segment_sum(Workers& workers, const KernelCall& call) {
  workers.for_each_token(call.outputs[0], [&](Floats& /*floats*/, int64_t row, int64_t segment) {
    const int32_t* range = call.inputs[1].at<int32_t>(row, segment);
    const float* values = call.inputs[0].at(row);
    // In double, since the loss takes small differences of these long sums.
    *call.outputs[0].at(row, segment) =
        static_cast<float>(std::accumulate(values + range[0], values + range[1], 0.0));
  });
}

void segment_sum_grad(Workers& workers, const KernelCall& call) {
  zero_live_tokens(workers, call.outputs[0]);
  workers.for_each_token(call.inputs[0], [&](Floats& /*floats*/, int64_t row, int64_t segment) {
    const int32_t* range = call.inputs[1].at<int32_t>(row, segment);
    float* result = call.outputs[0].at(row);
    std::fill(result + range[0], result + range[1], *call.inputs[0].at(row, segment));
  });
}

void record(Workers& workers, const KernelCall& call) {
  workers.for_each_token(call.inputs[0], [&](Floats& /*floats*/, int64_t row, int64_t token) {
    if (const int32_t place = *call.inputs[2].at<int32_t>(row, token);
        place >= 0 && place < call.outputs[0].elements()) {
      const std::array pair = {*call.inputs[0].at(row, token), *call.inputs[1].at(row, token)};
      call.outputs[0].as<int64_t>()[place] = std::bit_cast<int64_t>(pair);
    }
  });
}

}  // namespace

KernelTable lookup_kernels() {
  return {{"embedding", embedding},
          {"record", record},
          {"embedding_grad", embedding_grad},
          {"select_tokens", select_tokens},
          {"select_tokens_grad", select_tokens_grad},
          {"segment_sum", segment_sum},
          {"segment_sum_grad", segment_sum_grad}};
}

}  // namespace lockstep::cpu
