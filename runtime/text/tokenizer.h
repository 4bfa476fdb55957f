// Text to token ids, as the model's authors got them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

namespace lockstep {

using TokenIds = std::vector<int32_t>;

struct SpecialTokens {
  TokenIds before_prompt;  // Such as BOS.
  TokenIds after_prompt;
  int32_t end_of_sequence = 0;
};

// What a tokenizer.json decides when it lies beside a tokenizer.model.
enum class JsonBesideModel {
  kAsInTransformers,
  kAddsTokensOnly,  // As in the first release, for runs that began there.
};

class Tokenizer {
 public:
  // Loads a model folder, or a tokenizer file with the settings that lie beside it. `model_type`,
  // from config.json, says whose conventions a bare SentencePiece model follows.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> load(
      const std::filesystem::path& path, const std::string& model_type = "",
      JsonBesideModel role = JsonBesideModel::kAsInTransformers);

  virtual ~Tokenizer() = default;

  // Adds no special tokens, but finds those that `text` spells out. `text` is valid UTF-8.
  virtual absl::StatusOr<TokenIds> encode(std::string_view text) const = 0;

  // The id of a token as the vocabulary spells it.
  virtual std::optional<int32_t> find(const std::string& token) const = 0;

  // The bytes that each token stands for, to show them. An unknown id has none.
  virtual std::vector<std::string> decode_each(const TokenIds& ids) const {
    return std::vector<std::string>(ids.size());
  }

  // The text of tokens that follow others.
  virtual std::string decode(const TokenIds& ids) const;

  virtual const SpecialTokens& special_tokens() const = 0;

  // The added tokens by id, such as "<|im_end|>". No other token reaches across one.
  const std::map<int32_t, std::string>& markers() const { return markers_; }

  // With the special tokens that this tokenizer puts around a text.
  absl::StatusOr<TokenIds> encode_prompt(std::string_view text) const;

  // With none but a closing EOS.
  absl::StatusOr<TokenIds> encode_reply(std::string_view text) const;

 protected:
  void add_marker(int32_t id, const std::string& text) { markers_.emplace(id, text); }

 private:
  std::map<int32_t, std::string> markers_;
};

// The bytes of a piece in SentencePiece's spelling, where "▁" is a space and "<0x0A>" a byte.
std::string decode_piece(const std::string& piece);

inline void append(TokenIds& ids, const TokenIds& more) {
  ids.insert(ids.end(), more.begin(), more.end());
}

}  // namespace lockstep
