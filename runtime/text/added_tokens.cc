#include "runtime/text/added_tokens.h"

#include "runtime/text/unicode.h"

namespace lockstep {

void AddedTokens::add(const AddedToken& token) {
  if (ids_.emplace(token.content, token.id).second) {
    by_first_byte_[static_cast<uint8_t>(token.content.front())].push_back(token);
  }
}

std::optional<int32_t> AddedTokens::find(const std::string& content) const {
  const auto found = ids_.find(content);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  for (const AddedToken& token : by_first_byte_[static_cast<uint8_t>(text.front())]) {
    if (text.starts_with(token.content) &&
        (longest == nullptr || token.content.size() > longest->content.size())) {
      longest = &token;
    }
  }
  return longest;
}

absl::Status AddedTokens::encode(
    std::string_view text, TokenIds& ids,
    const std::function<absl::Status(std::string_view)>& encode_between) const {
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_at_start(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before =
        token->strips_left ? strip_back(text.substr(0, at)) : text.substr(0, at);
    if (!before.empty()) {
      RETURN_IF_ERROR(encode_between(before));
    }
    ids.push_back(token->id);
    text.remove_prefix(at + token->content.size());
    text = token->strips_right ? strip_front(text) : text;
    at = 0;
  }
  return text.empty() ? absl::OkStatus() : encode_between(text);
}

}  // namespace lockstep
