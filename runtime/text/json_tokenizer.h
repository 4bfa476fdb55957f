// tokenizer.json with BPE: on bytes, as GPT-2, SmolLM2 and Llama 3 have it, or on characters, as it
// is converted from the SentencePiece models of Llama 2 and Mistral.
#pragma once

#include <memory>
#include <string>

#include "common/status.h"
#include "runtime/io/json.h"
#include "runtime/text/settings.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

// False for a tokenizer.json that was converted from SentencePiece.
bool is_byte_level(const SortedJson& definition);

// The tokens that a "post_processor" puts around a text.
absl::StatusOr<SpecialTokens> parse_post_processor(const SortedJson& part, const std::string& file);

absl::StatusOr<std::unique_ptr<Tokenizer>> load_json_tokenizer(const SortedJson& definition,
                                                               const std::string& file,
                                                               const TokenizerSettings& settings);

}  // namespace lockstep
