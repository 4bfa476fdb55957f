// Text with its replies marked, and the rules by which it becomes tokens and labels.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "runtime/data/dataset.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

// It is tokenized as one text.
struct MarkedText {
  struct Span {
    size_t start = 0;
    size_t end = 0;
  };

  std::string text;
  std::vector<Span> replies;  // In order. None is empty.
  bool opens = false;         // It gets the tokenizer's leading special tokens, such as BOS.
  bool closes = false;        // It ends in EOS, which is also the label after each reply.

  void add(std::string_view more, bool is_reply = false);
};

// A row as its template writes it.
struct Passage {
  std::vector<MarkedText> pieces;  // Each is tokenized alone. In a pair, the last is the prompt.
  MarkedText chosen;               // That last piece with a reply after it.
  MarkedText rejected;
  bool has_prompt = true;  // If not, the last piece is not read.
};

// A token that lies partly in a reply is labelled.
absl::StatusOr<Example> encode_example(const Passage& passage, const Tokenizer& tokenizer,
                                       const SpecialTokens& special);

// The prompt is the longest run of tokens that starts all three texts and leaves each reply one.
// It may be empty.
absl::StatusOr<PreferencePair> encode_pair(const Passage& passage, const Tokenizer& tokenizer,
                                           const SpecialTokens& special);

}  // namespace lockstep
