// A file of its own, because SentencePiece's headers clash with Abseil's.
#pragma once

#include <filesystem>
#include <string>

namespace lockstep::testing {

// Writes tokenizer.model into `folder`, with one piece for each character of `line` and for each of
// `symbols`, which commas separate. As in Llama's, <unk>, <s> and </s> are 0, 1 and 2.
void train_sentencepiece(const std::filesystem::path& folder, const std::string& line = "abc ab a",
                         const std::string& symbols = "");

}  // namespace lockstep::testing
