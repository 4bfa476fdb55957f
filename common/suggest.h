// Finds what a user probably meant.
#pragma once

#include <string>
#include <vector>

namespace lockstep {

// Up to `count` of the `candidates`, nearest to `word` by edit distance first.
std::vector<std::string> nearest_words(const std::string& word,
                                       const std::vector<std::string>& candidates, size_t count);

}  // namespace lockstep
