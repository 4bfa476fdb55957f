#include "runtime/text/json_tokenizer.h"

#include <algorithm>

#include "runtime/text/added_tokens.h"
#include "runtime/text/byte_pair_model.h"
#include "runtime/text/metaspace.h"
#include "runtime/text/normalizer.h"
#include "runtime/text/pre_tokenizer.h"

namespace lockstep {
namespace {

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

class JsonTokenizer final : public Tokenizer {
 public:
  // "truncation" and "padding" are not read: transformers too leaves them to its caller.
  absl::Status load(const SortedJson& definition, const std::string& file,
                    const TokenizerSettings& settings) {
    ASSIGN_OR_RETURN(normalizer_, Normalizer::parse(member(definition, "normalizer"), file));
    RETURN_IF_ERROR(read_pre_tokenizer(definition, file));
    const Alphabet alphabet = byte_level_ ? Alphabet::kBytes : Alphabet::kCharacters;
    ASSIGN_OR_RETURN(model_, BytePairModel::parse(member(definition, "model"), alphabet, file));
    ASSIGN_OR_RETURN(special_, parse_post_processor(member(definition, "post_processor"), file));
    if (settings.add_prefix_space && *settings.add_prefix_space != adds_prefix_space()) {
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
    const char* usual_end = byte_level_ ? "<|endoftext|>" : "</s>";
    const auto fallback = settings.model_eos_id ? settings.model_eos_id : find(usual_end);
    ASSIGN_OR_RETURN(special_.end_of_sequence, find_end_of_sequence(*this, settings, fallback));
    return absl::OkStatus();
  }

  absl::StatusOr<TokenIds> encode(std::string_view text) const override {
    TokenIds ids;
    MatchBudget budget;
    const auto encode_words = [&](std::string_view stretch) {
      return split(stretch, /*is_first=*/ids.empty(), budget,
                   [&](std::string_view word) { model_.encode(word, ids); });
    };
    RETURN_IF_ERROR(raw_tokens_.encode(text, ids, [&](std::string_view stretch) {
      return normalized_tokens_.encode(normalizer_.apply(stretch), ids, encode_words);
    }));
    return ids;
  }

  std::optional<int32_t> find(const std::string& token) const override {
    const std::optional<int32_t> id = find_added(token);
    return id ? id : model_.find(token);
  }

  std::vector<std::string> decode_each(const TokenIds& ids) const override {
    std::vector<std::string> texts = model_.decode_each(ids);
    for (size_t index = 0; index < ids.size(); ++index) {
      if (const auto marker = markers().find(ids[index]); marker != markers().end()) {
        texts[index] = marker->second;
      }
    }
    return texts;
  }

  const SpecialTokens& special_tokens() const override { return special_; }

 private:
  absl::Status read_pre_tokenizer(const SortedJson& definition, const std::string& file) {
    const SortedJson& part = member(definition, "pre_tokenizer");
    const std::vector<const SortedJson*> steps = steps_of(part, "pretokenizers");
    if (is_byte_level(definition)) {
      ASSIGN_OR_RETURN(byte_level_, PreTokenizer::parse(part, file));
    } else if (steps.size() == 1 && member(*steps.front(), "type") == "Metaspace") {
      ASSIGN_OR_RETURN(metaspace_, Metaspace::parse(*steps.front(), file));
    } else if (!steps.empty()) {
      return unsupported(file, "pre_tokenizer", part,
                         "steps that end in ByteLevel, a lone Metaspace, and null");
    }
    return absl::OkStatus();
  }

  bool adds_prefix_space() const {
    return normalizer_.prepends() || (byte_level_ && byte_level_->adds_prefix_space()) ||
           (metaspace_ && metaspace_->adds_prefix_space());
  }

  absl::Status split(std::string_view stretch, bool is_first, MatchBudget& budget,
                     const PreTokenizer::Visitor& visit) const {
    if (byte_level_) {
      return byte_level_->split(stretch, visit, budget);
    }
    if (metaspace_) {
      metaspace_->split(stretch, is_first, visit);
    } else {
      visit(stretch);
    }
    return absl::OkStatus();
  }

  std::optional<int32_t> find_added(const std::string& token) const {
    const std::optional<int32_t> id = raw_tokens_.find(token);
    return id ? id : normalized_tokens_.find(normalizer_.apply(token));
  }

  void add_all(const std::vector<AddedToken>& tokens) {
    for (AddedToken token : tokens) {
      if (find_added(token.content)) {
        continue;
      }
      add_marker(token.id, token.content);
      if (token.normalized) {
        token.content = normalizer_.apply(token.content);
      }
      (token.normalized ? normalized_tokens_ : raw_tokens_).add(token);
    }
  }

  AddedTokens raw_tokens_;
  Normalizer normalizer_;
  AddedTokens normalized_tokens_;
  // At most one of these two. With neither, a whole stretch is one word.
  std::optional<PreTokenizer> byte_level_;
  std::optional<Metaspace> metaspace_;
  BytePairModel model_;
  SpecialTokens special_;
};

}  // namespace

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

bool is_byte_level(const SortedJson& definition) {
  return std::ranges::any_of(
      steps_of(member(definition, "pre_tokenizer"), "pretokenizers"),
      [](const SortedJson* step) { return member(*step, "type") == "ByteLevel"; });
}

absl::StatusOr<std::unique_ptr<Tokenizer>> load_json_tokenizer(const SortedJson& definition,
                                                               const std::string& file,
                                                               const TokenizerSettings& settings) {
  auto tokenizer = std::make_unique<JsonTokenizer>();
  RETURN_IF_ERROR(tokenizer->load(definition, file, settings));
  return tokenizer;
}

}  // namespace lockstep
