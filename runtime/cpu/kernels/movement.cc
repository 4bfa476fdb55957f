// Copies, and the local halves of collectives.
#include <algorithm>

#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cpu/sum_tree.h"

namespace lockstep::cpu {
namespace {

void clear(Workers& workers, const KernelCall& call) {
  const TensorView& view = call.outputs[0];
  const int64_t size = element_bytes(view.type);
  workers.for_each_piece(view, [&](int64_t offset, int64_t count) {
    std::fill_n(view.data + offset * size, count * size, std::byte{0});
  });
}

void copy(Workers& workers, const KernelCall& call) {
  const int64_t size = element_bytes(call.inputs[0].type);
  workers.for_each_piece(call.inputs[0], [&](int64_t offset, int64_t count) {
    std::copy_n(call.inputs[0].data + offset * size, count * size,
                call.outputs[0].data + offset * size);
  });
}

// The bytes that follow one index of the dimensions before `dimension`.
int64_t bytes_from(const TensorView& view, int64_t dimension) {
  return element_count(Shape(view.shape.begin() + dimension, view.shape.end())) *
         element_bytes(view.type);
}

void slice(Workers& /*workers*/, const KernelCall& call) {
  const int64_t whole = bytes_from(call.inputs[0], call.integer("dimension"));
  const int64_t part = bytes_from(call.outputs[0], call.integer("dimension"));
  const int64_t outer_count = call.outputs[0].bytes() / part;
  for (int64_t outer = 0; outer < outer_count; ++outer) {
    std::copy_n(call.inputs[0].data + outer * whole + call.shard_index * part, part,
                call.outputs[0].data + outer * part);
  }
}

// The input is the ranks' shards one after another: [ranks, elements of a shard].
void concatenate_shards(Workers& /*workers*/, const KernelCall& call) {
  const int64_t ranks = call.inputs[0].shape[0];
  const int64_t whole = bytes_from(call.outputs[0], call.integer("dimension"));
  const int64_t part = whole / ranks;
  const int64_t outer_count = call.outputs[0].bytes() / whole;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    for (int64_t outer = 0; outer < outer_count; ++outer) {
      std::copy_n(call.inputs[0].data + (rank * outer_count + outer) * part, part,
                  call.outputs[0].data + outer * whole + rank * part);
    }
  }
}

// The input is [ranks, elements], and is overwritten.
void sum_shards(Workers& workers, const KernelCall& call) {
  const TensorView& parts = call.inputs[0];
  const TensorView& result = call.outputs[0];
  workers.for_each_piece(result, [&](int64_t offset, int64_t count) {
    if (result.type == ElementType::kInt64) {
      sum_by_tree(parts.as<int64_t>() + offset, parts.shape[0], parts.shape[1], count,
                  result.as<int64_t>() + offset);
    } else {
      sum_by_tree(parts.as<float>() + offset, parts.shape[0], parts.shape[1], count,
                  result.as<float>() + offset);
    }
  });
}

}  // namespace

KernelTable movement_kernels() {
  return {{"clear", clear},
          {"copy", copy},
          {"slice", slice},
          {"concatenate_shards", concatenate_shards},
          {"sum_shards", sum_shards}};
}

}  // namespace lockstep::cpu
