// A byte-level tokenizer whose ids a reader can work out: byte b has id b.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/io/json.h"
#include "runtime/text/tokenizer.h"

namespace lockstep::testing {

inline constexpr int32_t kTinyBos = 500;  // "<s>"
inline constexpr int32_t kTinyEos = 501;  // "<|endoftext|>"

// A tokenizer.json. The results of `merges` have ids from 256. Prompts start with BOS.
SortedJson tiny_tokenizer(const std::vector<std::pair<std::string, std::string>>& merges = {});

// Adds a special token with the next id after EOS.
void add_special_token(SortedJson& definition, const std::string& content);

// The text of `ids`, which hold no merges, with each special token as "[id]".
std::string spell(const TokenIds& ids);

}  // namespace lockstep::testing
