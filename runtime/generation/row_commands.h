// `lockstep generate` and `lockstep score`, once their program is compiled.
#pragma once

#include <filesystem>
#include <ostream>

#include "runtime/engine/engine.h"

namespace lockstep {

struct RowFiles {
  std::filesystem::path rows;
  std::filesystem::path output;  // JSON Lines, which appear whole or not at all.
};

// Both keep each row's other fields, and read all rows before they load any weight.
absl::Status generate_rows(const Program& program, const RowFiles& files, std::ostream& log);
absl::Status score_rows(const Program& program, const RowFiles& files, std::ostream& log);

}  // namespace lockstep
