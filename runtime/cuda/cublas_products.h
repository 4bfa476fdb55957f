// Matrix products on cuBLASLt.
//
// Under fast numerics it takes every product that it can, with its best algorithm. Under exact
// numerics it takes only single chains, and only with an algorithm that has been seen to give the
// bits of our own kernel: see probe.h. So which of the two runs a product changes no result, and
// may differ between shapes, ranks and layouts.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include <cublasLt.h>

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/status.h"

namespace lockstep::cuda {

class CublasProducts final : public ProductLibrary {
 public:
  // On the current GPU.
  static absl::StatusOr<std::unique_ptr<CublasProducts>> create(bool is_exact);
  explicit CublasProducts(bool is_exact) : is_exact_(is_exact) {}
  ~CublasProducts() override;

  bool try_to_multiply(Queue& queue, const Product& product) override;

  // For products that lie like `product`, best first. None splits its sums.
  absl::StatusOr<std::vector<cublasLtMatmulAlgo_t>> candidates_for(const Product& product) const;
  // Without an algorithm, such products go back to our own kernel.
  void pin(const Product& product, const std::optional<cublasLtMatmulAlgo_t>& algorithm);

  std::string description() const;

 private:
  struct Call;
  // The types of operand and result, and which way the operands lie.
  using Form = std::tuple<ElementType, ElementType, bool, bool>;
  using Sizes = std::array<int64_t, 6>;

  static Form form_of(const Product& product);

  absl::StatusOr<bool> multiply(const Queue& queue, const Product& product);
  absl::StatusOr<std::optional<cublasLtMatmulAlgo_t>> choose(const Product& product,
                                                             const ProductTerm& term, Call& call);
  absl::StatusOr<std::vector<cublasLtMatmulAlgo_t>> ask_heuristic(Call& call, int count) const;

  const bool is_exact_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<Form, std::optional<cublasLtMatmulAlgo_t>> pinned_;
  std::map<std::pair<Form, Sizes>, std::optional<cublasLtMatmulAlgo_t>> chosen_;
};

}  // namespace lockstep::cuda
