// Where Lockstep's own files are, and which release they belong to.
#pragma once

#include <filesystem>

namespace lockstep {

const char* version();

// The folder of lockstep-run: that of this program if it is there, and else the fallback.
std::filesystem::path tools_folder();
void set_fallback_tools_folder(const std::filesystem::path& folder);

}  // namespace lockstep
