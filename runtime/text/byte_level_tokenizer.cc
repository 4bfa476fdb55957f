#include "runtime/text/byte_level_tokenizer.h"

#include <algorithm>

#include "runtime/text/added_tokens.h"
#include "runtime/text/byte_pair_model.h"
#include "runtime/text/pre_tokenizer.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// Whether the normalizer composes characters, which is all that ours can do.
absl::StatusOr<bool> parse_normalizer(const SortedJson& part, const std::string& file) {
  const std::vector<const SortedJson*> steps = steps_of(part, "normalizers");
  for (const SortedJson* step : steps) {
    if (member(*step, "type") != "NFC") {
      return unsupported(file, "normalizer", *step, "NFC");
    }
  }
  return !steps.empty();
}

absl::Status parse_template(const SortedJson& part, const std::string& file,
                            SpecialTokens& special) {
  const auto is_id = [](const SortedJson& id) { return as_token_id(id).has_value(); };
  int texts = 0;
  for (const SortedJson& item : member(part, "single")) {
    if (member(member(item, "Sequence"), "id") == "A") {
      ++texts;
      continue;
    }
    const SortedJson& name = member(member(item, "SpecialToken"), "id");
    const std::string key = name.is_string() ? name.get<std::string>() : "";
    const SortedJson& ids = member(member(member(part, "special_tokens"), key), "ids");
    if (!ids.is_array() || !std::all_of(ids.begin(), ids.end(), is_id)) {
      return malformed(file, "an item of the post_processor", item, "a token that it defines");
    }
    append(texts == 0 ? special.before_prompt : special.after_prompt, ids.get<TokenIds>());
  }
  if (texts != 1) {
    return unsupported(file, "post_processor.single", member(part, "single"),
                       "a template with the text in it once");
  }
  return absl::OkStatus();
}

absl::StatusOr<SpecialTokens> parse_post_processor(const SortedJson& part,
                                                   const std::string& file) {
  SpecialTokens special;
  int templates = 0;
  for (const SortedJson* step : steps_of(part, "processors")) {
    const SortedJson& type = member(*step, "type");
    if (type == "TemplateProcessing" && ++templates == 1) {
      RETURN_IF_ERROR(parse_template(*step, file, special));
    } else if (type != "ByteLevel") {  // That one only moves offsets.
      return unsupported(file, "post_processor", type, "ByteLevel and one TemplateProcessing");
    }
  }
  return special;
}

class ByteLevelTokenizer final : public Tokenizer {
 public:
  // "truncation" and "padding" are not read: transformers too leaves them to its caller.
  absl::Status load(const SortedJson& definition, const std::string& file,
                    const TokenizerSettings& settings) {
    ASSIGN_OR_RETURN(composes_, parse_normalizer(member(definition, "normalizer"), file));
    ASSIGN_OR_RETURN(words_, PreTokenizer::parse(member(definition, "pre_tokenizer"), file));
    ASSIGN_OR_RETURN(model_, BytePairModel::parse(member(definition, "model"), file));
    ASSIGN_OR_RETURN(special_, parse_post_processor(member(definition, "post_processor"), file));
    if (settings.add_prefix_space && *settings.add_prefix_space != words_.adds_prefix_space()) {
      return refusal(settings.file, ": add_prefix_space is ", excerpt(*settings.add_prefix_space),
                     ", but ", file, " says the opposite.\n  Make the two agree.");
    }
    ASSIGN_OR_RETURN(const std::vector<AddedToken> added, parse_added_tokens(definition, file));
    add_all(added);
    add_all(settings.added_tokens);
    for (const std::string& token : settings.special_tokens) {
      if (const std::optional<int32_t> id = model_.find(token)) {
        add_all({{.content = token, .id = *id}});
      }
    }
    const auto fallback = settings.model_eos_id ? settings.model_eos_id : find("<|endoftext|>");
    ASSIGN_OR_RETURN(special_.end_of_sequence, find_end_of_sequence(*this, settings, fallback));
    return absl::OkStatus();
  }

  absl::StatusOr<TokenIds> encode(std::string_view text) const override {
    TokenIds ids;
    const auto encode_words = [&](std::string_view stretch) {
      return words_.split(stretch, [&](std::string_view word) { model_.encode(word, ids); });
    };
    RETURN_IF_ERROR(raw_tokens_.encode(text, ids, [&](std::string_view stretch) {
      return normalized_tokens_.encode(normalize(stretch), ids, encode_words);
    }));
    return ids;
  }

  std::optional<int32_t> find(const std::string& token) const override {
    const std::optional<int32_t> id = find_added(token);
    return id ? id : model_.find(token);
  }

  const SpecialTokens& special_tokens() const override { return special_; }

 private:
  std::string normalize(std::string_view text) const {
    return composes_ ? compose(text) : std::string(text);
  }

  std::optional<int32_t> find_added(const std::string& token) const {
    const std::optional<int32_t> id = raw_tokens_.find(token);
    return id ? id : normalized_tokens_.find(normalize(token));
  }

  void add_all(const std::vector<AddedToken>& tokens) {
    for (AddedToken token : tokens) {
      if (find_added(token.content)) {
        continue;
      }
      if (token.normalized) {
        token.content = normalize(token.content);
      }
      (token.normalized ? normalized_tokens_ : raw_tokens_).add(token);
    }
  }

  AddedTokens raw_tokens_;
  bool composes_ = false;
  AddedTokens normalized_tokens_;
  PreTokenizer words_;
  BytePairModel model_;
  SpecialTokens special_;
};

}  // namespace

bool is_byte_level(const SortedJson& definition) {
  return std::ranges::any_of(
      steps_of(member(definition, "pre_tokenizer"), "pretokenizers"),
      [](const SortedJson* step) { return member(*step, "type") == "ByteLevel"; });
}

absl::StatusOr<std::unique_ptr<Tokenizer>> load_byte_level_tokenizer(
    const SortedJson& definition, const std::string& file, const TokenizerSettings& settings) {
  if (!is_byte_level(definition)) {
    return refusal(
        file, ": is not a byte-level BPE tokenizer: its pre_tokenizer is ",
        excerpt(member(definition, "pre_tokenizer")),
        ".\n  Use a folder with the model's tokenizer.model, or give rows of token ids.");
  }
  auto tokenizer = std::make_unique<ByteLevelTokenizer>();
  RETURN_IF_ERROR(tokenizer->load(definition, file, settings));
  return tokenizer;
}

}  // namespace lockstep
