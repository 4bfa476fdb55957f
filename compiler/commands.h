// The commands of `lockstep`, for it and for programs that register their own models and losses.
#pragma once

namespace lockstep {

// Returns the exit status. `tools` is the folder of lockstep-run, unless that is beside the
// program.
int run_commands(int count, char** values, const char* tools = LOCKSTEP_TOOLS_FOLDER) noexcept;

}  // namespace lockstep
