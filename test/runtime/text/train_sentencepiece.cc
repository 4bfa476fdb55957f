#include "test/runtime/text/train_sentencepiece.h"

#include <fstream>

#include <sentencepiece_trainer.h>

#include "common/check.h"

namespace lockstep::testing {

void train_sentencepiece(const std::filesystem::path& folder, const std::string& line,
                         const std::string& symbols) {
  std::ofstream(folder / "corpus.txt") << line << "\n";
  const std::unordered_map<std::string, std::string> options = {
      {"input", folder / "corpus.txt"},
      {"model_prefix", folder / "tokenizer"},
      {"model_type", "char"},
      {"vocab_size", "100"},
      {"hard_vocab_limit", "false"},
      {"character_coverage", "1"},
      {"user_defined_symbols", symbols},
      {"normalization_rule_name", "identity"},
      {"remove_extra_whitespaces", "false"},
      {"minloglevel", "2"}};
  LOCKSTEP_CHECK(sentencepiece::SentencePieceTrainer::Train(options).ok());
}

}  // namespace lockstep::testing
