// Which tokens end a reply, and how one reads as text.
#pragma once

#include <set>

#include "runtime/data/text_tools.h"
#include "runtime/engine/engine.h"

namespace lockstep {

class ReplyText {
 public:
  // A model whose rows are token ids may have no tokenizer.
  static absl::StatusOr<ReplyText> load(const Program& program, const DataOptions& options);

  // The tokenizer's EOS, and each eos_token_id of generation_config.json or else of config.json.
  const TokenIds& stop_ids() const { return stop_ids_; }

  // Why there is no tokenizer, if there is none.
  const absl::Status& status() const { return tools_.status(); }
  // Without special tokens, as transformers decodes it. Null if there is no tokenizer.
  Json decode(TokenIds ids) const;

  // What a line of samples starts with.
  Json describe(const ReplyGroup& group, const Reply& reply) const;

 private:
  absl::Status find_special_ids();

  absl::StatusOr<TextTools> tools_;
  TokenIds stop_ids_;
  std::set<int32_t> special_ids_;
  bool drops_first_space_ = false;
};

}  // namespace lockstep
