// What a command owes the Python program that started it through `import lockstep`. That program
// names a file in LOCKSTEP_OUTCOME_FILE, and reads it when the command has ended.
#pragma once

#include <string>

namespace lockstep::caller {

// Asks for a SIGTERM when the caller dies, so that no training goes on unwatched.
void stop_with_it();

// Adds KIND:TEXT and a zero byte, which carries any path unchanged. Returns false if there is no
// caller, or it could not be told.
bool tell(const std::string& kind, const std::string& text);

}  // namespace lockstep::caller
