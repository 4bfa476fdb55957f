// What a user should hear about a job that is accepted.
#pragma once

#include <string>
#include <vector>

#include "runtime/job/job.h"

namespace lockstep {

// The tool that a job was written for, as far as its keys show.
enum class Dialect { kOursOrPaddleNlp, kTrl, kLlamaFactory };

Dialect dialect_of(const Settings& settings);

// A line each: keys that have no effect or a surprising one, and keys and defaults that mean
// something else in the job's tool. docs/migrating.md has the latter in full.
std::vector<std::string> remarks_on(const Job& job);

}  // namespace lockstep
