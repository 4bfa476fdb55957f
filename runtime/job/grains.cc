#include "runtime/job/grains.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"

#include "common/numerics.h"

namespace lockstep {
namespace {

constexpr int64_t kMostDefaultGrains = 8;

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

}  // namespace

absl::StatusOr<int64_t> resolve_grains(const KeyGroups<LayoutKeys, NumericsKeys>& job,
                                       HeadCounts heads) {
  const int64_t given = job.max_tensor_parallel_degree;
  if (given != 0 && !model_allows(heads, given)) {
    return refusal(job.settings.cite("max_tensor_parallel_degree"), does_not_fit(heads),
                   ".\n  Values that fit: ",
                   list_degrees([&](int64_t degree) { return model_allows(heads, degree); }), ".");
  }
  const int64_t degree = job.tensor_parallel_degree;
  const int64_t exact_grains = given != 0 ? given : default_grains(heads);
  const int64_t grains = job.is_exact() ? exact_grains : degree;
  const auto fits = [&](int64_t other) {
    return model_allows(heads, other) && other <= kMaxGrains &&
           (!job.is_exact() || owns_whole_subtrees(grains, other));
  };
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

}  // namespace lockstep
