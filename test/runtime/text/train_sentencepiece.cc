#include "test/runtime/text/train_sentencepiece.h"

#include <fstream>

#include <sentencepiece_trainer.h>

#include "common/check.h"

namespace lockstep::testing {

void train_sentencepiece(const std::filesystem::path& folder) {
  std::ofstream(folder / "corpus.txt") << "abc ab a\n";
  const std::unordered_map<std::string, std::string> options = {
      {"input", folder / "corpus.txt"},
      {"model_prefix", folder / "tokenizer"},
      {"model_type", "char"},
      {"vocab_size", "7"},
      {"normalization_rule_name", "identity"},
      {"remove_extra_whitespaces", "false"},
      {"minloglevel", "2"}};
  LOCKSTEP_CHECK(sentencepiece::SentencePieceTrainer::Train(options).ok());
}

}  // namespace lockstep::testing
