// Matrix products on cuBLASLt, for fast numerics.
//
// It promises the same bits only from run to run at one shape, and shapes change with the layout
// and with each row's length. So exact numerics never use it.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include <cublasLt.h>

#include "runtime/cuda/kernels/product.h"
#include "runtime/cuda/status.h"

namespace lockstep::cuda {

class CublasProducts final : public ProductLibrary {
 public:
  // On the current GPU.
  static absl::StatusOr<std::unique_ptr<CublasProducts>> create();
  ~CublasProducts() override;

  bool try_to_multiply(Queue& queue, const Product& product) override;

 private:
  struct Call;
  // The types of operand and result, and which way the operands lie.
  using Form = std::tuple<ElementType, ElementType, bool, bool>;
  using Sizes = std::array<int64_t, 6>;

  static Form form_of(const Product& product);

  absl::StatusOr<bool> multiply(const Queue& queue, const Product& product);
  absl::StatusOr<std::optional<cublasLtMatmulAlgo_t>> choose(const Product& product,
                                                             const ProductTerm& term, Call& call);
  absl::StatusOr<std::optional<cublasLtMatmulAlgo_t>> ask_heuristic(Call& call) const;

  cublasLtHandle_t handle_ = nullptr;
  std::map<std::pair<Form, Sizes>, std::optional<cublasLtMatmulAlgo_t>> chosen_;
};

}  // namespace lockstep::cuda
