#include "runtime/cuda/probe.h"

#include <random>

namespace lockstep::cuda {
namespace {

struct Trial {
  int64_t rows, columns, depth;
};

// The heuristic is asked at a size that neither the job nor its layout affects.
constexpr Trial kTypical = {4096, 4096, 4096};
// Narrow and deep, where splitting the sum would pay; and across the edges of tiles.
constexpr Trial kTrials[] = {{33, 40, 2064}, {131, 264, 80}, {257, 56, 272}};
constexpr int64_t kOperandElements = 128 << 10;

struct Form {
  ElementType result_type;
  bool right_is_depth_major;
};

class Probe {
 public:
  Probe(CublasProducts& cublas, ElementType type, Queue& queue, Staging& staging)
      : cublas_(cublas), type_(type), queue_(queue), staging_(staging) {}

  // Of many magnitudes, so that nearly every addition rounds.
  absl::Status fill_operands() {
    std::mt19937 generator;  // NOLINT(bugprone-random-generator-seed): every rank tries the same.
    std::vector<float> values(2 * kOperandElements);
    for (float& value : values) {
      value = std::ldexp(static_cast<float>(static_cast<int32_t>(generator())), -31);
      value = std::ldexp(value, -static_cast<int>(generator() % 6));
    }
    std::vector<std::byte> bytes(values.size() * element_bytes(type_));
    narrow(values.data(), std::ssize(values), type_, bytes.data());
    return staging_.upload(queue_.stream, bytes, place(0));
  }

  absl::Status pin(Form form) {
    std::vector<std::vector<std::byte>> expected;
    for (const Trial trial : kTrials) {
      ASSIGN_OR_RETURN(expected.emplace_back(), result_of(form, trial, false));
    }
    ASSIGN_OR_RETURN(const auto candidates, cublas_.candidates_for(product_of(form, kTypical)));
    for (const cublasLtMatmulAlgo_t& candidate : candidates) {
      cublas_.pin(product_of(form, kTypical), candidate);
      bool agrees = true;
      for (size_t index = 0; agrees && index < expected.size(); ++index) {
        ASSIGN_OR_RETURN(const auto found, result_of(form, kTrials[index], true));
        agrees = found == expected[index];
      }
      if (agrees) {
        return absl::OkStatus();
      }
    }
    cublas_.pin(product_of(form, kTypical), std::nullopt);
    return absl::OkStatus();
  }

 private:
  // Of the left operand, the right one and the result.
  std::byte* place(int64_t index) const {
    return queue_.passing<std::byte>() + index * kOperandElements * element_bytes(type_);
  }

  // Valid until the next call.
  Product product_of(Form form, Trial trial) {
    const int64_t stride = trial.columns;
    const Operand right = form.right_is_depth_major
                              ? Operand{place(1), type_, stride}
                              : Operand{place(1), type_, trial.depth}.transposed();
    term_ = {{place(0), type_, trial.depth}, right, trial.depth};
    return {.rows = trial.rows,
            .columns = trial.columns,
            .terms = {&term_, 1},
            .result = {place(2), form.result_type, stride},
            .right_is_depth_major = form.right_is_depth_major};
  }

  // An algorithm that declines the shape leaves zeros, and so fails the trial.
  absl::StatusOr<std::vector<std::byte>> result_of(Form form, Trial trial, bool by_cublas) {
    const Product product = product_of(form, trial);
    std::vector<std::byte> bytes(trial.rows * product.result.row_stride *
                                 element_bytes(form.result_type));
    RETURN_IF_FAILED(cudaMemsetAsync, place(2), 0, bytes.size(), queue_.stream);
    if (by_cublas) {
      cublas_.try_to_multiply(queue_, product);
      // A launch that it refuses only rules the algorithm out. A fault shows in the download.
      queue_.error.clear();
    } else {
      multiply_with_own_kernel(queue_, product);
    }
    if (!queue_.error.empty()) {
      return failure("the GPU cannot run Lockstep's kernels: ", queue_.error, ".");
    }
    RETURN_IF_ERROR(staging_.download(queue_.stream, place(2), bytes));
    return bytes;
  }

  CublasProducts& cublas_;
  const ElementType type_;
  Queue& queue_;
  Staging& staging_;
  ProductTerm term_;
};

}  // namespace

absl::Status pin_algorithms(CublasProducts& cublas, ElementType type, Queue& queue,
                            Staging& staging) {
  Probe probe(cublas, type, queue, staging);
  RETURN_IF_ERROR(probe.fill_operands());
  for (const bool right_is_depth_major : {false, true}) {
    RETURN_IF_ERROR(probe.pin({ElementType::kFloat32, right_is_depth_major}));
    if (type != ElementType::kFloat32) {
      RETURN_IF_ERROR(probe.pin({type, right_is_depth_major}));
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::cuda
