// Where Lockstep's own files are, and which release they belong to.
#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

const char* version();

// The folder of lockstep-run: that of this program if it is there, and else the fallback.
std::filesystem::path tools_folder();
void set_fallback_tools_folder(const std::filesystem::path& folder);

// The Python that LOCKSTEP_PYTHON names, else the one that this was installed or built with,
// else python3.
std::string python_program();
// The folder that holds the package lockstep_worker.
std::filesystem::path python_modules_folder();

}  // namespace lockstep
