// A file of its own, because SentencePiece's headers clash with Abseil's.
#pragma once

#include <filesystem>

namespace lockstep::testing {

// Writes tokenizer.model, with one piece for each character of "abc" and the space, into `folder`.
// As in Llama's, <unk>, <s> and </s> are 0, 1 and 2.
void train_sentencepiece(const std::filesystem::path& folder);

}  // namespace lockstep::testing
