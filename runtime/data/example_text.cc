#include "runtime/data/example_text.h"

#include <span>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "runtime/data/progress.h"
#include "runtime/data/text_tools.h"

namespace lockstep {
namespace {

// Tokens that are all labelled, or all not.
struct Stretch {
  const char* name;
  TokenIds ids;
  TokenIds labels;

  bool is_labelled() const { return !labels.empty(); }
};

std::vector<Stretch> stretches_of(const Row& item) {
  if (!item.pairs.empty()) {
    const auto& [prompt, chosen, rejected] = item.pairs.front();
    return {{"prompt", prompt, {}}, {"chosen", chosen, chosen}, {"rejected", rejected, rejected}};
  }
  if (!item.groups.empty()) {
    return {{"prompt", item.groups.front().prompt, {}}};
  }
  const auto& [ids, labels] = item.examples.front();
  std::vector<Stretch> stretches;
  for (size_t index = 0; index < ids.size(); ++index) {
    // Nothing predicts the first token.
    const bool is_labelled = index > 0 && labels[index] != kNoLabel;
    if (index == 0 || is_labelled != stretches.back().is_labelled()) {
      stretches.push_back({.name = is_labelled ? "learned" : "context"});
    }
    stretches.back().ids.push_back(ids[index]);
    if (is_labelled) {
      stretches.back().labels.push_back(labels[index]);
    }
  }
  return stretches;
}

// JSON leaves DEL and the controls from U+0080 to U+009F as they are.
std::string quoted(const std::string& text) {
  const std::string json = Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
  std::string safe;
  for (size_t index = 0; index < json.size(); ++index) {
    const bool is_control = json[index] == '\xc2' && static_cast<uint8_t>(json[index + 1]) < 0xa0;
    if (is_control || json[index] == '\x7f') {
      index += is_control ? 1 : 0;
      absl::StrAppendFormat(&safe, "\\u%04x", static_cast<uint8_t>(json[index]));
    } else {
      safe += json[index];
    }
  }
  return safe;
}

std::string spell(std::span<const int32_t> ids, const TextTools* tools) {
  return tools == nullptr
             ? absl::StrJoin(ids, " ")
             : quoted(absl::StrJoin(tools->tokenizer->decode_each({ids.begin(), ids.end()}), ""));
}

std::string spell_briefly(std::span<const int32_t> ids, const TextTools* tools) {
  const size_t kept = tools == nullptr ? 8 : 48;  // At each end.
  if (ids.size() <= 3 * kept) {
    return spell(ids, tools);
  }
  return absl::StrCat(spell(ids.first(kept), tools), " ... ", ids.size() - 2 * kept, " more ... ",
                      spell(ids.last(kept), tools));
}

}  // namespace

std::string show_briefly(const Row& item, const TextTools* tools) {
  constexpr size_t kMostStretches = 8;
  const std::vector<Stretch> stretches = stretches_of(item);
  std::string text;
  for (size_t index = 0; index < std::min(stretches.size(), kMostStretches); ++index) {
    const Stretch& stretch = stretches[index];
    absl::StrAppendFormat(
        &text, "  %-8s %c %s\n", stretch.name, stretch.is_labelled() ? '+' : ' ',
        spell_briefly(stretch.is_labelled() ? stretch.labels : stretch.ids, tools));
  }
  return stretches.size() > kMostStretches ? text + "  and more\n" : text;
}

std::string show_tokens(const Row& item, const TextTools* tools) {
  std::string text;
  for (const Stretch& stretch : stretches_of(item)) {
    absl::StrAppend(&text, "  ", stretch.name, ": ", counted(std::ssize(stretch.ids), "token"),
                    "\n");
    for (size_t index = 0; index < stretch.ids.size(); ++index) {
      const int32_t id = stretch.ids[index];
      absl::StrAppendFormat(&text, "    %c %6d", stretch.is_labelled() ? '+' : ' ', id);
      if (tools != nullptr) {
        absl::StrAppend(&text, "  ", quoted(tools->spell(id)));
      }
      if (stretch.is_labelled() && stretch.labels[index] != id) {
        absl::StrAppend(&text, "  labelled as ", stretch.labels[index]);
      }
      text += '\n';
    }
  }
  return text;
}

}  // namespace lockstep
