#include "runtime/text/sentencepiece_model.h"

#include <sentencepiece_processor.h>

namespace lockstep {
namespace {

// The protocol buffer `normalizer_spec { add_dummy_prefix: false }`. Appended to a model, it
// overrides that one field, which the library has no call for.
constexpr std::string_view kNoPrefixSpace("\x1a\x02\x18\x00", 4);

std::optional<int32_t> if_defined(int id) { return id < 0 ? std::nullopt : std::optional(id); }

}  // namespace

std::optional<SentencePieceModel> SentencePieceModel::parse(const std::string& bytes) {
  SentencePieceModel model;
  model.spaced_ = std::make_shared<sentencepiece::SentencePieceProcessor>();
  model.unspaced_ = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!model.spaced_->LoadFromSerializedProto(bytes).ok() ||
      !model.unspaced_->LoadFromSerializedProto(bytes + std::string(kNoPrefixSpace)).ok()) {
    return std::nullopt;
  }
  return model;
}

std::optional<std::vector<int32_t>> SentencePieceModel::encode(std::string_view text,
                                                               bool prefix_space) const {
  std::vector<int32_t> ids;
  if (!(prefix_space ? spaced_ : unspaced_)->Encode(text, &ids).ok()) {
    return std::nullopt;
  }
  return ids;
}

std::optional<int32_t> SentencePieceModel::find(const std::string& piece) const {
  const int id = spaced_->PieceToId(piece);
  return spaced_->IdToPiece(id) == piece ? std::optional(id) : std::nullopt;
}

std::string SentencePieceModel::piece(int32_t id) const {
  return id >= 0 && id < size() ? spaced_->IdToPiece(id) : "";
}

int32_t SentencePieceModel::size() const { return spaced_->GetPieceSize(); }

std::optional<int32_t> SentencePieceModel::bos_id() const { return if_defined(spaced_->bos_id()); }

std::optional<int32_t> SentencePieceModel::eos_id() const { return if_defined(spaced_->eos_id()); }

}  // namespace lockstep
