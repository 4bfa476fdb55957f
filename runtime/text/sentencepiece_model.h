// The SentencePiece library. Its header defines an absl::string_view of its own, so it cannot share
// a source file with Abseil, and this header must not include Abseil either.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}  // namespace sentencepiece

namespace lockstep {

class SentencePieceModel {
 public:
  // Nothing if `bytes` are not those of a model.
  static std::optional<SentencePieceModel> parse(const std::string& bytes);

  // Most models put a space in front of a text. Without `prefix_space`, none does.
  std::optional<std::vector<int32_t>> encode(std::string_view text, bool prefix_space) const;

  std::optional<int32_t> find(const std::string& piece) const;
  std::string piece(int32_t id) const;  // Empty if there is none.
  int32_t size() const;
  std::optional<int32_t> bos_id() const;
  std::optional<int32_t> eos_id() const;

 private:
  std::shared_ptr<sentencepiece::SentencePieceProcessor> spaced_;
  std::shared_ptr<sentencepiece::SentencePieceProcessor> unspaced_;
};

}  // namespace lockstep
