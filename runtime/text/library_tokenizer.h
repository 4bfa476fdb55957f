// Tokenizers that the C++ readers lack, run by the `tokenizers` library in Python.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "runtime/text/tokenizer.h"

namespace lockstep {

// Like Tokenizer::load(), but a tokenizer.json that it refuses goes to the library.
absl::StatusOr<std::unique_ptr<Tokenizer>> load_any_tokenizer(const std::filesystem::path& path,
                                                              const std::string& model_type,
                                                              JsonBesideModel role);

}  // namespace lockstep
