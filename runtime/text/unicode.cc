#include "runtime/text/unicode.h"

#include <cstdint>
#include <cstdlib>
#include <memory>

#include <utf8proc.h>

#include "common/check.h"

namespace lockstep {
namespace {

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

// The length of the first character if it is white space, else 0.
size_t white_space_length(std::string_view text) {
  int32_t code = -1;
  const auto length = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  if (length <= 0) {
    return 0;
  }
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_space = (code >= '\t' && code <= '\r') || code == 0x85 ||
                        category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
                        category == UTF8PROC_CATEGORY_ZP;
  return is_space ? length : 0;
}

}  // namespace

std::string_view first_character(std::string_view text) {
  size_t length = 1;
  while (length < text.size() && is_continuation_byte(text[length])) {
    ++length;
  }
  return text.substr(0, length);
}

std::string_view strip_front(std::string_view text) {
  while (const size_t length = white_space_length(text)) {
    text.remove_prefix(length);
  }
  return text;
}

std::string_view strip_back(std::string_view text) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && is_continuation_byte(text[last])) {
      --last;
    }
    if (white_space_length(text.substr(last)) == 0) {
      break;
    }
    text = text.substr(0, last);
  }
  return text;
}

std::string compose(std::string_view text) {
  uint8_t* composed = nullptr;
  const auto length =
      utf8proc_map(bytes_of(text), std::ssize(text), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(composed, std::free);
  LOCKSTEP_CHECK(length >= 0);
  return {composed, composed + length};
}

}  // namespace lockstep
