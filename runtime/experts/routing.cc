#include "runtime/experts/routing.h"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

// Calls visit(token, span) for each live token, which is counted through all rows.
template <typename Visit>
void for_each_live_token(const ExpertSizes& sizes, const int32_t* live, Visit visit) {
  for (int64_t row = 0; row < sizes.rows; ++row) {
    for (int64_t token = 0; token < (live != nullptr ? live[row] : sizes.row_length); ++token) {
      visit(row * sizes.row_length + token,
            sizes.block > 0 ? row * sizes.blocks_in_row() + token / sizes.block : 0);
    }
  }
}

// The sizes of the rooms rest on this.
bool are_distinct_experts(std::span<const int32_t> choices, int64_t experts) {
  return choices.front() >= 0 && choices.back() < experts &&
         std::ranges::adjacent_find(choices, std::greater_equal<>()) == choices.end();
}

}  // namespace

absl::StatusOr<Routing> sort_choices(const ExpertSizes& sizes, std::span<const int32_t> choices,
                                     const int32_t* live, int64_t first_expert,
                                     int64_t all_experts) {
  const int64_t experts = sizes.own_experts * sizes.peers;
  const auto is_held = [&](int64_t choice) {
    return choice >= first_expert && choice < first_expert + experts;
  };
  Routing routing = {.places = std::vector<int32_t>(sizes.slots(), -1),
                     .starts = std::vector<int32_t>(experts + 1),
                     .counts = std::vector<int32_t>(experts * sizes.spans())};
  bool is_sound = true;
  for_each_live_token(sizes, live, [&](int64_t token, int64_t span) {
    const std::span<const int32_t> own = choices.subspan(token * sizes.choices, sizes.choices);
    is_sound &= are_distinct_experts(own, all_experts);
    for (const int32_t choice : own) {
      if (is_held(choice)) {
        ++routing.counts[(choice - first_expert) * sizes.spans() + span];
        ++routing.starts[choice - first_expert + 1];
      }
    }
  });
  if (!is_sound) {
    return failure("a token's choices are not a rising list of the ", all_experts, " experts.");
  }
  std::partial_sum(routing.starts.begin(), routing.starts.end(), routing.starts.begin());
  routing.tokens.resize(routing.starts.back());
  routing.weight_places.resize(routing.starts.back());
  std::vector<int32_t> next = routing.starts;
  for_each_live_token(sizes, live, [&](int64_t token, int64_t /*span*/) {
    for (int64_t index = token * sizes.choices; index < (token + 1) * sizes.choices; ++index) {
      if (const int32_t choice = choices[index]; is_held(choice)) {
        const int32_t slot = routing.places[index] = next[choice - first_expert]++;
        routing.tokens[slot] = static_cast<int32_t>(token);
        routing.weight_places[slot] = static_cast<int32_t>(token * all_experts + choice);
      }
    }
  });
  return routing;
}

std::span<const int32_t> Loads::by_span(int64_t source, int64_t holder, int64_t expert) const {
  const int64_t index = (source * sizes_.peers + holder) * sizes_.own_experts + expert;
  return std::span(counts_).subspan(index * sizes_.spans(), sizes_.spans());
}

// An expert's visits are neighbours, so that they make one product.
std::vector<Round> Loads::rounds_of(int64_t holder) const {
  std::vector<Round> rounds;
  int64_t filled = sizes_.tokens();
  for (int64_t expert = 0; expert < sizes_.own_experts; ++expert) {
    for (int64_t source = 0; source < sizes_.peers; ++source) {
      const std::span<const int32_t> spans = by_span(source, holder, expert);
      const int64_t count = std::reduce(spans.begin(), spans.end());
      if (filled + count > sizes_.tokens()) {
        rounds.emplace_back();
        filled = 0;
      }
      if (count > 0) {
        rounds.back().push_back({expert, source, filled, count});
        filled += count;
      }
    }
  }
  return rounds;
}

}  // namespace lockstep
