#include "runtime/text/sentencepiece_tokenizer.h"

#include <map>
#include <set>

#include "runtime/io/file.h"
#include "runtime/text/added_tokens.h"
#include "runtime/text/sentencepiece_model.h"

namespace lockstep {
namespace {

bool is_chatglm(const TokenizerSettings& settings) {
  return settings.model_type == "chatglm" || settings.tokenizer_class == "ChatGLMTokenizer";
}

// Other classes wrap the same file in rules of their own, which are written in Python.
absl::Status check_class(const TokenizerSettings& settings) {
  static const std::set<std::string> kLikeLlama = {"", "LlamaTokenizer", "LlamaTokenizerFast",
                                                   "PreTrainedTokenizerFast", "TokenizersBackend"};
  if (!kLikeLlama.contains(settings.tokenizer_class)) {
    return unsupported(settings.file, "tokenizer_class", settings.tokenizer_class,
                       "LlamaTokenizer and ChatGLMTokenizer with a tokenizer.model");
  }
  return absl::OkStatus();
}

class SentencePieceTokenizer final : public Tokenizer {
 public:
  absl::Status load(const std::filesystem::path& path, const TokenizerSettings& settings,
                    const std::optional<SpecialTokens>& around) {
    file_ = path.string();
    ASSIGN_OR_RETURN(const std::string bytes, read_file(path));
    model_ = SentencePieceModel::parse(bytes);
    if (!model_) {
      return refusal(file_, ": is not a SentencePiece model (", bytes.size(),
                     " bytes).\n  Download it again, or give the folder with the model's ",
                     "tokenizer.json.");
    }
    if (is_chatglm(settings)) {
      return follow_chatglm(settings);
    }
    RETURN_IF_ERROR(check_class(settings));
    space_at_start_ = settings.add_prefix_space.value_or(true);
    space_after_token_ = space_at_start_ && settings.legacy.value_or(false);
    add_tokens(settings);
    return choose_special_tokens(settings, around);
  }

  absl::StatusOr<TokenIds> encode(std::string_view text) const override {
    TokenIds ids;
    RETURN_IF_ERROR(added_.encode(text, ids, [&](std::string_view stretch) {
      const bool spaced = stretch.begin() == text.begin() ? space_at_start_ : space_after_token_;
      const std::optional<TokenIds> more = model_->encode(stretch, spaced);
      if (!more) {
        return refusal(file_, " cannot encode the text.\n  Download the tokenizer again.");
      }
      append(ids, *more);
      return absl::OkStatus();
    }));
    return ids;
  }

  std::optional<int32_t> find(const std::string& token) const override {
    if (const auto found = commands_.find(token); found != commands_.end()) {
      return found->second;
    }
    const std::optional<int32_t> id = added_.find(token);
    return id ? id : model_->find(token);
  }

  std::vector<std::string> decode_each(const TokenIds& ids) const override {
    std::map<int32_t, std::string> names = markers();
    for (const auto& [command, id] : commands_) {
      names[id] = command;
    }
    std::vector<std::string> texts;
    texts.reserve(ids.size());
    for (const int32_t id : ids) {
      texts.push_back(names.contains(id) ? names[id] : decode_piece(model_->piece(id)));
    }
    return texts;
  }

  const SpecialTokens& special_tokens() const override { return special_; }

 private:
  void add(const AddedToken& token) {
    added_.add(token);
    add_marker(token.id, token.content);
  }

  absl::Status follow_chatglm(const TokenizerSettings& settings) {
    int32_t id = model_->size();
    for (const char* command : {"[MASK]", "[gMASK]", "[sMASK]", "sop", "eop"}) {
      commands_[command] = id++;
    }
    for (const AddedToken& token : settings.added_tokens) {
      if (!commands_.contains(token.content)) {
        add(token);
      }
    }
    special_.before_prompt = {commands_["[gMASK]"], commands_["sop"]};
    ASSIGN_OR_RETURN(special_.end_of_sequence,
                     find_end_of_sequence(*this, settings, model_->eos_id()));
    return absl::OkStatus();
  }

  void add_tokens(const TokenizerSettings& settings) {
    for (const AddedToken& token : settings.added_tokens) {
      add(token);
    }
    std::vector<std::string> special = {"<unk>", "<s>", "</s>"};
    special.insert(special.end(), settings.special_tokens.begin(), settings.special_tokens.end());
    for (const std::string& token : special) {
      if (const std::optional<int32_t> id = find(token)) {
        add({.content = token, .id = *id});
      }
    }
  }

  absl::Status choose_special_tokens(const TokenizerSettings& settings,
                                     const std::optional<SpecialTokens>& around) {
    const auto fallback = model_->eos_id() ? model_->eos_id() : settings.model_eos_id;
    ASSIGN_OR_RETURN(special_.end_of_sequence, find_end_of_sequence(*this, settings, fallback));
    if (around) {
      special_.before_prompt = around->before_prompt;
      special_.after_prompt = around->after_prompt;
      return absl::OkStatus();
    }
    if (settings.add_eos_token.value_or(false)) {
      special_.after_prompt = {special_.end_of_sequence};
    }
    if (!settings.add_bos_token.value_or(true)) {
      return absl::OkStatus();
    }
    const std::optional<int32_t> start =
        settings.bos_token.empty() ? model_->bos_id() : find(settings.bos_token);
    if (!start) {
      return refusal(settings.file, ": ", file_, " has no bos_token ", excerpt(settings.bos_token),
                     ".\n  Name one that it has, or set add_bos_token to false.");
    }
    special_.before_prompt = {*start};
    return absl::OkStatus();
  }

  std::string file_;
  std::optional<SentencePieceModel> model_;
  bool space_at_start_ = true;
  bool space_after_token_ = false;
  AddedTokens added_;
  // ChatGLM2's extra tokens. No text spells one: "people" holds "eop".
  std::map<std::string, int32_t> commands_;
  SpecialTokens special_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> load_sentencepiece_tokenizer(
    const std::filesystem::path& path, const TokenizerSettings& settings,
    const std::optional<SpecialTokens>& around) {
  auto tokenizer = std::make_unique<SentencePieceTokenizer>();
  RETURN_IF_ERROR(tokenizer->load(path, settings, around));
  return tokenizer;
}

}  // namespace lockstep
