// A stand-in for cuBLASLt. It splits its sums where it may, and so lacks the bits of our kernels.
#include <algorithm>
#include <cmath>
#include <cstring>

#include <cublasLt.h>

#include "test/cuda/emulator/machine.h"
#include "test/cuda/emulator/tensor_cores.h"

using lockstep::ElementType;
using lockstep::emulator::Machine;
using lockstep::emulator::require;

struct cublasLtContext {
  int gpu;
};

namespace {

enum Algorithm : uint64_t { kSplit = 1, kPlain };
constexpr size_t kSplitWorkspaceBytes = 1 << 20;

// Column-major.
struct Layout {
  ElementType type;
  int64_t rows, columns, stride;

  int64_t bytes() const { return ((columns - 1) * stride + rows) * element_bytes(type); }
};

struct Operation {
  int32_t transforms[2];
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

template <typename Inner, typename Opaque>
Inner& inside(Opaque* opaque) {
  static_assert(sizeof(Inner) <= sizeof(Opaque));
  return *reinterpret_cast<Inner*>(opaque);
}

template <typename Value>
cublasStatus_t set(Value& field, const void* value, size_t bytes) {
  require(bytes == sizeof(Value), "an attribute has the size that the header gives");
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
  Problem(cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
          cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d)
      : operation(inside<Operation>(description)),
        factors{inside<Layout>(a), inside<Layout>(b)},
        result(inside<Layout>(d)) {
    require(c == d && size(0, 0) == result.rows && size(1, 1) == result.columns &&
                size(0, 1) == size(1, 0),
            "the shapes of a product fit together");
    require(factors[0].type == factors[1].type &&
                (result.type == factors[0].type || result.type == ElementType::kFloat32),
            "a product's types are in the manual's table");
  }

  bool is_transposed(int factor) const { return operation.transforms[factor] == CUBLAS_OP_T; }
  int64_t size(int factor, int dimension) const {
    return (dimension == 1) == is_transposed(factor) ? factors[factor].rows
                                                     : factors[factor].columns;
  }

  // With the depth fastest.
  std::vector<float> read(int factor, const void* data) const {
    const Layout& layout = factors[factor];
    const bool is_depth_in_columns = is_transposed(factor) == (factor == 0);
    std::vector<float> values(layout.rows * layout.columns);
    std::vector<float> column(layout.rows);
    for (int64_t index = 0; index < layout.columns; ++index) {
      widen(
          layout.type,
          static_cast<const std::byte*>(data) + index * layout.stride * element_bytes(layout.type),
          layout.rows, column.data());
      for (int64_t row = 0; row < layout.rows; ++row) {
        values[is_depth_in_columns ? index * layout.rows + row : row * layout.columns + index] =
            column[row];
      }
    }
    return values;
  }

  float chain(const float* left, const float* right, int64_t depth) const {
    float sum = 0;
    for (int64_t first = 0; first < depth; first += 16) {
      double block = 0;
      for (int64_t i = first; i < std::min(first + 16, depth); ++i) {
        if (factors[0].type == ElementType::kFloat32) {
          sum = std::fma(left[i], right[i], sum);
        } else {
          block += double{left[i]} * right[i];
        }
      }
      sum = lockstep::emulator::truncated(sum + block);
    }
    return sum;
  }

  void solve(uint64_t algorithm, const void* a, const void* b, float kept, void* d) const {
    const std::vector<float> left = read(0, a);
    const std::vector<float> right = read(1, b);
    const int64_t depth = size(0, 1);
    const int64_t cut = algorithm == kSplit ? depth / 2 : depth;
    for (int64_t column = 0; column < result.columns; ++column) {
      for (int64_t row = 0; row < result.rows; ++row) {
        const float* x = &left[row * depth];
        const float* y = &right[column * depth];
        std::byte* place = static_cast<std::byte*>(d) +
                           (column * result.stride + row) * element_bytes(result.type);
        float value = 0;
        if (kept != 0) {
          widen(result.type, place, 1, &value);
        }
        value = kept * value + chain(x, y, cut) + chain(x + cut, y + cut, depth - cut);
        narrow(&value, 1, result.type, place);
      }
    }
  }

  Operation operation;
  Layout factors[2];
  Layout result;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers abbreviate.
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "emulated error"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext{Machine::current_gpu()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t stride) {
  require(rows > 0 && columns > 0 && stride >= static_cast<int64_t>(rows),
          "a leading dimension covers a column");
  const ElementType half = type == CUDA_R_16BF ? ElementType::kBfloat16 : ElementType::kFloat16;
  inside<Layout>(layout) = {type == CUDA_R_32F ? ElementType::kFloat32 : half,
                            static_cast<int64_t>(rows), static_cast<int64_t>(columns), stride};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t /*size*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "sums are in plain float32");
  inside<Operation>(operation) = {{CUBLAS_OP_N, CUBLAS_OP_N}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  const bool is_first = attribute == CUBLASLT_MATMUL_DESC_TRANSA;
  require(is_first || attribute == CUBLASLT_MATMUL_DESC_TRANSB, "only transforms are set");
  return set(inside<Operation>(operation).transforms[is_first ? 0 : 1], value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t /*size*/) {
  inside<Preference>(preference) = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  auto& own = inside<Preference>(preference);
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
    return set(own.workspace_bytes, value, bytes);
  }
  const unsigned matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  require(matrix < 4 || attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          "only known preferences are set");
  return set(matrix < 4 ? own.alignments[matrix] : own.schemes, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int asked,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  const Problem problem(operation, a, b, c, d);
  const auto& wishes = inside<Preference>(preference);
  const bool may_split = wishes.schemes != 0 && wishes.workspace_bytes >= kSplitWorkspaceBytes;
  *found = 0;
  // Very small products have no algorithm at all.
  for (uint64_t algorithm = may_split ? kSplit : kPlain;
       algorithm <= kPlain && *found < asked && problem.result.columns > 2; ++algorithm) {
    results[(*found)++] = {{{algorithm, std::ranges::max(wishes.alignments)}}};
  }
  return *found > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t of_a,
                              const void* b, cublasLtMatrixLayout_t of_b, const void* beta,
                              const void* c, cublasLtMatrixLayout_t of_c, void* d,
                              cublasLtMatrixLayout_t of_d, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Machine::Access machine;
  const Problem problem(operation, of_a, of_b, of_c, of_d);
  require(algorithm != nullptr && c == d && *static_cast<const float*>(alpha) == 1,
          "a product names its algorithm, and adds in place");
  for (const auto& [data, layout] :
       {std::pair(a, problem.factors[0]), {b, problem.factors[1]}, {d, problem.result}}) {
    require(machine->owner_of(data, layout.bytes()) == handle->gpu, "matrices are on the GPU");
    require(reinterpret_cast<uintptr_t>(data) % algorithm->data[1] == 0 &&
                layout.stride * element_bytes(layout.type) % 16 == 0,
            "matrices are as aligned as the heuristic was told");
  }
  require(machine->owner_of(workspace, workspace_bytes) == handle->gpu &&
              reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
          "the workspace is on the GPU, and aligned to 256 bytes");
  ++machine->counts["cublas products"];
  machine->add(stream, [=, kind = algorithm->data[0], kept = *static_cast<const float*>(beta)] {
    std::memset(workspace, 0xff, std::min<size_t>(workspace_bytes, 64 << 10));
    problem.solve(kind, a, b, kept, d);
  });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
