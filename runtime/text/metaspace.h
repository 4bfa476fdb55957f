// The pre-tokenizer that spells spaces as SentencePiece does, with a visible mark.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "common/status.h"
#include "runtime/io/json.h"

namespace lockstep {

class Metaspace {
 public:
  static absl::StatusOr<Metaspace> parse(const SortedJson& part, const std::string& file);

  bool adds_prefix_space() const { return marks_first_; }

  // Visits the words of a stretch between added tokens, which `is_first` if it starts the text.
  void split(std::string_view stretch, bool is_first,
             const std::function<void(std::string_view word)>& visit) const;

 private:
  std::string mark_;
  bool marks_first_ = true;  // Whether the first stretch gets a mark in front.
  bool marks_others_ = true;
  bool splits_ = true;  // Whether each mark starts a word.
};

}  // namespace lockstep
