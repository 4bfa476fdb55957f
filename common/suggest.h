// Finds what a user probably meant.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep {

// Up to `count` of the `candidates`, nearest to `word` by edit distance first.
std::vector<std::string> nearest_words(const std::string& word,
                                       const std::vector<std::string>& candidates, size_t count);

// The nearest of them, if a slip of the fingers could have made `word` of it.
std::optional<std::string> near_word(const std::string& word,
                                     const std::vector<std::string>& candidates);

}  // namespace lockstep
