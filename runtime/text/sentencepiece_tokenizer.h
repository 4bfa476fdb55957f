// tokenizer.model, with the conventions of Llama 2 and Mistral, or those of ChatGLM2.
#pragma once

#include <filesystem>
#include <memory>

#include "common/status.h"
#include "runtime/text/settings.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

absl::StatusOr<std::unique_ptr<Tokenizer>> load_sentencepiece_tokenizer(
    const std::filesystem::path& path, const TokenizerSettings& settings);

}  // namespace lockstep
