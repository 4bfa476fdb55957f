#include "test/runtime/text/tiny_tokenizer.h"

#include "runtime/text/byte_pair_model.h"

namespace lockstep::testing {

SortedJson tiny_tokenizer(const std::vector<std::pair<std::string, std::string>>& merges) {
  SortedJson definition = SortedJson::parse(R"({
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "post_processor": {"type": "Sequence", "processors": [
      {"type": "ByteLevel"},
      {"type": "TemplateProcessing",
       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
       "special_tokens": {"<s>": {"ids": [500]}}}]},
    "model": {"type": "BPE", "vocab": {}, "merges": []}})");
  SortedJson& model = definition["model"];
  int id = 0;
  for (; id < 256; ++id) {
    model["vocab"][spell_byte(id)] = id;
  }
  for (const auto& [left, right] : merges) {
    model["vocab"][left + right] = id++;
    model["merges"].push_back(SortedJson::array({left, right}));
  }
  add_special_token(definition, "<s>");
  add_special_token(definition, "<|endoftext|>");
  return definition;
}

void add_special_token(SortedJson& definition, const std::string& content) {
  SortedJson& tokens = definition["added_tokens"];
  tokens.push_back({{"id", kTinyBos + tokens.size()}, {"content", content}, {"special", true}});
}

std::string spell(const TokenIds& ids) {
  std::string text;
  for (const int32_t id : ids) {
    text += id < 256 ? std::string(1, static_cast<char>(id)) : absl::StrCat("[", id, "]");
  }
  return text;
}

}  // namespace lockstep::testing
