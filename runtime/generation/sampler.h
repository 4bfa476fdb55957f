// Samples replies on all ranks, with the weights as they are now.
#pragma once

#include <map>

#include "runtime/data/dataset.h"
#include "runtime/engine/cluster.h"

namespace lockstep {

// Runs work that communicates on all ranks, as Cluster::in_concert() does.
using Concert = absl::FunctionRef<absl::Status(Cluster::Work)>;

// A reply depends on the seed, the occasion, its prompt and how often that prompt has come before.
// It does not depend on the other prompts.
class Sampler {
 public:
  // The program has a sampler.
  Sampler(const Program& program, std::vector<int32_t> stop_ids, std::string occasion)
      : program_(program), stop_ids_(std::move(stop_ids)), occasion_(std::move(occasion)) {}

  // Gives each group of `rows` so many replies. A prompt past the sampler's room loses its front.
  absl::Status add_replies(Concert concert, std::span<Row> rows, int64_t count);

 private:
  const Program& program_;
  const std::vector<int32_t> stop_ids_;
  const std::string occasion_;
  std::map<uint64_t, int64_t> repeats_;  // By a prompt's fingerprint.
};

// Gives each reply's tokens places among those that a step records.
void number_records(std::span<Row> rows);

}  // namespace lockstep
