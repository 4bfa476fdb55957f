// The tokenizer as the loaders use it: loaded at the first text, and with its ids checked.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "common/status.h"
#include "runtime/data/dataset.h"
#include "runtime/text/chat_template.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

class TextEncoder {
 public:
  // `options` must outlive it.
  explicit TextEncoder(const DataOptions& options) : options_(options) {}

  // `place` is that of the text that needs the tokenizer.
  absl::StatusOr<const Tokenizer*> tokenizer(const std::string& place);

  // Refuses an encoding of `what` that failed, is empty, or leaves the model's vocabulary.
  absl::StatusOr<TokenIds> checked(const std::string& place, const std::string& what,
                                   absl::StatusOr<TokenIds> ids) const;

  // Counts conversations that no template marks up.
  void note(size_t prompt_messages, ChatTemplate format);

  // For a report: signs that chat_template is missing or wrong, each after "; ".
  std::string remarks(ChatTemplate format) const;

 private:
  const DataOptions& options_;
  std::filesystem::path path_;
  std::unique_ptr<Tokenizer> tokenizer_;
  int64_t bare_conversations_ = 0;
};

}  // namespace lockstep
