// A plan as a file that runs itself. docs/formats.md has the layout.
#pragma once

#include <filesystem>

#include "common/status.h"
#include "runtime/plan/plan.pb.h"

namespace lockstep {

inline constexpr uint32_t kPlanFormatVersion = 1;

// The file starts `runner` when it is executed, or the lockstep-run on the PATH if that has gone.
absl::Status write_plan(const plan::Plan& plan, const std::filesystem::path& file,
                        const std::filesystem::path& runner);

absl::StatusOr<plan::Plan> read_plan(const std::filesystem::path& file);

}  // namespace lockstep
