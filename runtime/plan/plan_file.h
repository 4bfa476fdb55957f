// A plan as a file that runs itself. docs/formats.md has the layout.
#pragma once

#include <filesystem>

#include "common/status.h"
#include "runtime/abi/plan.pb.h"

namespace lockstep {

inline constexpr uint32_t kPlanFormatVersion = 2;

// The file starts `runner` when it is executed, or the lockstep-run on the PATH if that has gone.
absl::Status write_plan(const plan::Plan& plan, const std::filesystem::path& file,
                        const std::filesystem::path& runner);

// Whether writing a plan there would lose nothing but an older plan.
bool may_write_plan(const std::filesystem::path& file);

absl::StatusOr<plan::Plan> read_plan(const std::filesystem::path& file);

}  // namespace lockstep
