// tokenizer.model, as Llama 2 and Mistral have it.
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
