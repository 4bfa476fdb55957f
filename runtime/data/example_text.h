// Shows pairs and examples to the user, with `+` before what is labelled. Text is written as JSON
// strings, so that none of it can pass for a mark or reach the terminal as a control character.
#pragma once

#include <string>

#include "runtime/data/dataset.h"

namespace lockstep {

struct TextTools;

// Both take a row of one pair, group or example, and give whole lines. Without tools they show ids.

// A line for each stretch, and no more than a screen.
std::string show_briefly(const Row& item, const TextTools* tools);

// A line for each token.
std::string show_tokens(const Row& item, const TextTools* tools);

}  // namespace lockstep
