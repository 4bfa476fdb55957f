// Tokens that are found in a text before the model sees it, such as "<|im_end|>".
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

struct AddedToken {
  std::string content;  // Not empty.
  int32_t id = 0;
  bool strips_left = false;  // It takes the white space on that side with it.
  bool strips_right = false;
  bool normalized = false;  // It is looked for after normalization.
};

class AddedTokens {
 public:
  // Does nothing if a token with that content is there already.
  void add(const AddedToken& token);

  std::optional<int32_t> find(const std::string& content) const;

  // Appends the ids of the tokens in `text`, taking the leftmost and then the longest, and calls
  // `encode_between` in turn on each stretch around them that is not empty.
  absl::Status encode(std::string_view text, TokenIds& ids,
                      const std::function<absl::Status(std::string_view)>& encode_between) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::map<std::string, int32_t> ids_;
  std::array<std::vector<AddedToken>, 256> by_first_byte_;
};

}  // namespace lockstep
