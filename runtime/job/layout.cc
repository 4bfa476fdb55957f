#include "runtime/job/layout.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"

#include "common/numerics.h"

namespace lockstep {
namespace {

constexpr int64_t kMostDefaultGrains = 8;
constexpr int64_t kMostRowsInStep = int64_t{1} << 20;

// Each rank gets whole query heads, and all of them use KV heads of one rank or group of ranks.
bool model_allows(HeadCounts heads, int64_t degree) {
  return heads.query % degree == 0 &&
         (heads.key_value % degree == 0 || degree % heads.key_value == 0);
}

bool owns_whole_subtrees(int64_t grains, int64_t degree) {
  return degree == 1 || (grains % degree == 0 && is_power_of_two(grains / degree));
}

std::string list_degrees(absl::FunctionRef<bool(int64_t)> fits) {
  std::vector<int64_t> degrees;
  for (int64_t degree = 1; degree <= kMaxGrains; ++degree) {
    if (fits(degree)) {
      degrees.push_back(degree);
    }
  }
  return absl::StrJoin(degrees, ", ");
}

std::string does_not_fit(HeadCounts heads) {
  return absl::StrCat(" does not fit this model: it has ", heads.query, " attention heads in ",
                      heads.key_value, " KV groups");
}

int64_t default_grains(HeadCounts heads) {
  for (int64_t grains = kMostDefaultGrains; grains >= 2; grains /= 2) {
    if (model_allows(heads, grains)) {
      return grains;
    }
  }
  int64_t grains = kMostDefaultGrains;
  while (!model_allows(heads, grains)) {
    --grains;
  }
  return grains;
}

absl::StatusOr<int64_t> resolve_grains(const Job& job, HeadCounts heads) {
  const int64_t given = job.max_tensor_parallel_degree;
  if (given != 0 && !model_allows(heads, given)) {
    return refusal(job.settings.cite("max_tensor_parallel_degree"), does_not_fit(heads),
                   ".\n  Values that fit: ",
                   list_degrees([&](int64_t degree) { return model_allows(heads, degree); }), ".");
  }
  const int64_t grains = given != 0 ? given : default_grains(heads);
  const auto fits = [&](int64_t degree) {
    return model_allows(heads, degree) && owns_whole_subtrees(grains, degree);
  };
  const int64_t degree = job.tensor_parallel_degree;
  if (fits(degree)) {
    return grains;
  }
  const bool other_grains_help = model_allows(heads, degree) && degree <= kMaxGrains;
  return refusal(
      job.settings.cite("tensor_parallel_degree"), does_not_fit(heads),
      other_grains_help ? absl::StrCat(", and its sums are cut into ", grains, " grains") : "",
      ".\n  Degrees that fit: ", list_degrees(fits), ". ",
      other_grains_help
          ? absl::StrCat("To use ", degree, ", set max_tensor_parallel_degree to ", degree, ".")
          : absl::StrCat("To use ", degree, " devices, set devices to ", degree,
                         " with a degree that divides it."));
}

absl::StatusOr<int64_t> resolve_data_ranks(const Job& job) {
  const int64_t given = std::max<int64_t>(job.data_parallel_degree, 1) *
                        std::max<int64_t>(job.sharding_parallel_degree, 1);
  const int64_t product = given * job.tensor_parallel_degree;
  if (job.devices == 0) {
    return given;
  }
  if (job.devices % product != 0 || (job.data_parallel_degree > 0 && job.devices != product)) {
    return refusal(job.settings.cite("devices"), " does not fit tensor_parallel_degree ",
                   job.tensor_parallel_degree,
                   given > 1 ? absl::StrCat(" with ", given, " data ranks") : "",
                   ".\n  Set devices to ", job.data_parallel_degree > 0 ? "" : "a multiple of ",
                   product, ", or change the degrees.");
  }
  return job.devices / job.tensor_parallel_degree;
}

}  // namespace

std::string Layout::describe() const {
  return absl::StrCat("tensor ", tensor, " x data ", data, ", ", accumulation,
                      accumulation == 1 ? " micro-batch of " : " micro-batches of ", micro_batch,
                      micro_batch == 1 ? " row" : " rows");
}

absl::StatusOr<Layout> resolve_layout(const Job& job, HeadCounts heads) {
  Layout layout = {.tensor = job.tensor_parallel_degree,
                   .micro_batch = job.per_device_train_batch_size,
                   .accumulation = job.gradient_accumulation_steps};
  ASSIGN_OR_RETURN(layout.grains, resolve_grains(job, heads));
  ASSIGN_OR_RETURN(layout.data, resolve_data_ranks(job));
  const int64_t rows_at_once = layout.data * layout.micro_batch;
  if (job.global_batch_size % rows_at_once != 0) {
    return refusal(job.settings.cite("global_batch_size"), " is not a multiple of ", rows_at_once,
                   ": per_device_train_batch_size ", layout.micro_batch, " x ", layout.data,
                   " data ranks.\n  Change the micro-batch or the devices, or set it to ",
                   round_up(job.global_batch_size, rows_at_once), ".");
  }
  if (job.global_batch_size != 0) {
    layout.accumulation = job.global_batch_size / rows_at_once;
  }
  if (rows_at_once > kMostRowsInStep / layout.accumulation) {
    return refusal(job.settings.cite("gradient_accumulation_steps"), " makes a step of more than ",
                   kMostRowsInStep, " rows.\n  Lower it, or the micro-batch.");
  }
  return layout;
}

}  // namespace lockstep
