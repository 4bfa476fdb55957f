// From the tokens' choices to the order in which experts work through them. All on the host.
#pragma once

#include <span>
#include <vector>

#include "common/expert_rooms.h"
#include "common/status.h"

namespace lockstep {

// One rank's slots for the experts that it and its peers hold, by expert and then by token.
struct Routing {
  // For each slot: its token, counted through all rows, and the place of its weight.
  std::vector<int32_t> tokens;
  std::vector<int32_t> weight_places;
  // For each choice of each token: its slot, or -1 if another tensor rank has the expert.
  std::vector<int32_t> places;
  std::vector<int32_t> starts;  // Each expert's first slot.
  std::vector<int32_t> counts;  // By expert and span.
};

// `live` has the length of each row, or is null if all are full. Tokens choose among `all_experts`,
// and the peers hold those from `first_expert` on.
absl::StatusOr<Routing> sort_choices(const ExpertSizes& sizes, std::span<const int32_t> choices,
                                     const int32_t* live, int64_t first_expert,
                                     int64_t all_experts);

// One peer's tokens at one expert.
struct Visit {
  int64_t expert = 0;  // Among those of its holder.
  int64_t source = 0;
  int64_t first = 0;  // In its round.
  int64_t count = 0;
};

using Round = std::vector<Visit>;

// All peers' Routing::counts, one after another.
class Loads {
 public:
  Loads(const ExpertSizes& sizes, std::vector<int32_t> counts)
      : sizes_(sizes), counts_(std::move(counts)) {}

  std::span<const int32_t> by_span(int64_t source, int64_t holder, int64_t expert) const;

  // However many visits there are, no round has more slots than a rank has room for tokens. Every
  // peer finds the same rounds.
  std::vector<Round> rounds_of(int64_t holder) const;

 private:
  ExpertSizes sizes_;
  std::vector<int32_t> counts_;
};

}  // namespace lockstep
