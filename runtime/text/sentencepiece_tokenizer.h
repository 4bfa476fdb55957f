// tokenizer.model, with the conventions of Llama 2 and Mistral, or those of ChatGLM2.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "common/status.h"
#include "runtime/text/settings.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

// `around` is what a tokenizer.json beside it puts around a text. As in transformers, that wins
// over add_bos_token and add_eos_token.
absl::StatusOr<std::unique_ptr<Tokenizer>> load_sentencepiece_tokenizer(
    const std::filesystem::path& path, const TokenizerSettings& settings,
    const std::optional<SpecialTokens>& around = std::nullopt);

}  // namespace lockstep
