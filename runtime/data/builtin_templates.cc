#include "runtime/data/builtin_templates.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "runtime/data/messages.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

struct Turn {
  std::string role;
  std::string content;
  bool is_learned = false;
};

using Turns = std::vector<Turn>;

// What is said before a reply, and that reply. It has none if it is the prompt for one.
struct Round {
  std::string question;
  const Turn* reply = nullptr;
};

// For formats without roles, where all that is said before a reply is its question.
std::vector<Round> rounds_of(const Turns& turns, bool ends_in_prompt) {
  std::vector<Round> rounds(1);
  for (const Turn& turn : turns) {
    std::string& question = rounds.back().question;
    if (turn.role == "assistant") {
      rounds.back().reply = &turn;
      rounds.emplace_back();
    } else if (!turn.content.empty()) {
      absl::StrAppend(&question, question.empty() ? "" : "\n\n", turn.content);
    }
  }
  if (!ends_in_prompt && rounds.size() > 1) {
    rounds.pop_back();
  }
  return rounds;
}

// Every round looks like an example of one turn.
std::vector<MarkedText> write_plain(const std::vector<Round>& rounds) {
  std::vector<MarkedText> pieces;
  for (const auto& [question, reply] : rounds) {
    MarkedText piece = {
        .text = question, .opens = pieces.empty() || !question.empty(), .closes = reply != nullptr};
    if (reply != nullptr) {
      piece.add(reply->content, reply->is_learned);
    }
    pieces.push_back(std::move(piece));
  }
  return pieces;
}

MarkedText write_numbered(const std::vector<Round>& rounds) {
  MarkedText text = {.opens = true, .closes = rounds.back().reply != nullptr};
  int number = 0;
  for (const auto& [question, reply] : rounds) {
    ++number;
    text.add(absl::StrCat(number > 1 ? "\n\n" : "", "[Round ", number, "]\n\n问：", question,
                          "\n\n答："));
    if (reply != nullptr) {
      text.add(reply->content, reply->is_learned);
    }
  }
  return text;
}

// A tokenizer without the markers has no token to end a turn, so there a reply ends in EOS.
MarkedText write_marked_up(const Turns& turns, const TurnMarkup& markup, bool has_markers,
                           bool ends_in_prompt, MarkedText text) {
  text.closes = !has_markers && !ends_in_prompt;
  const std::string ending = absl::StrCat(markup.end_of_turn, markup.between_turns);
  for (const Turn& turn : turns) {
    text.add(absl::StrCat(markup.before_role, turn.role, markup.after_role));
    const std::string content(markup.strips_content ? strip(turn.content) : turn.content);
    text.add(has_markers ? content + ending : content, turn.is_learned);
    if (!has_markers && (ends_in_prompt || &turn != &turns.back())) {
      text.add(ending);
    }
  }
  if (ends_in_prompt) {
    text.add(absl::StrCat(markup.before_role, "assistant", markup.after_role));
  }
  return text;
}

// Jinja reads a string as JSON writes it.
std::string quoted(const std::string& text) { return Json(text).dump(); }

constexpr char kPlainSource[] = R"(
{%- for message in messages if message.content or message.role == 'assistant' %}
  {%- if message.role == 'assistant' %}
    {{- (opening if loop.first else '') ~ message.content ~ eos_token }}
  {%- else %}
    {{- opening if loop.first or loop.previtem.role == 'assistant' else '\n\n' }}
    {{- message.content }}
  {%- endif %}
{%- endfor %})";

constexpr char kNumberedSource[] = R"(
{%- set state = namespace(round=0, question=[]) %}
{%- macro ask() %}
  {%- set state.round = state.round + 1 %}
  {{- '\n\n' if state.round > 1 else '' }}
  {{- '[Round ' ~ state.round ~ ']\n\n问：' ~ state.question | join('\n\n') ~ '\n\n答：' }}
  {%- set state.question = [] %}
{%- endmacro %}
{%- for message in messages %}
  {%- if message.role == 'assistant' %}
    {{- ask() ~ message.content }}
  {%- elif message.content %}
    {%- set state.question = state.question + [message.content] %}
  {%- endif %}
{%- endfor %}
{{- ask() if add_generation_prompt else '' }})";

}  // namespace

BuiltinTemplate::BuiltinTemplate(ChatTemplate format, const Tokenizer& tokenizer)
    : format_(format), has_markers_(has_markers(tokenizer, format)) {
  const TokenIds& leading = tokenizer.special_tokens().before_prompt;
  opening_ = absl::StrJoin(tokenizer.decode_each(leading), "");
  can_spell_opening_ =
      std::ranges::all_of(leading, [&](int32_t id) { return tokenizer.markers().contains(id); });
  // Some Llama 3 tokenizers add it themselves, and some do not.
  if (const char* own = markup_of(format).opening;
      format == ChatTemplate::kLlama3 && !opening_.starts_with(own) && tokenizer.find(own)) {
    opening_.insert(0, own);
  }
}

absl::StatusOr<Passage> BuiltinTemplate::render(const ParsedRow& row) const {
  for (const Json* messages : {&row.messages, &row.chosen, &row.rejected}) {
    if (std::ranges::any_of(*messages, [](const Json& message) {
          return message.contains("tool_calls") || !message["content"].is_string();
        })) {
      return refusal(
          row.place, ": this row has tool calls, which only a Jinja template can ",
          "write.\n  Set chat_template to the file of one, or use a model that has one.");
    }
  }
  if (row.is_prompt()) {
    return Passage{.pieces = write(row.messages, nullptr, true)};
  }
  if (!row.is_pair()) {
    return Passage{.pieces = write(row.messages, &row, false)};
  }
  Passage passage = {.pieces = write(row.messages, nullptr, true),
                     .has_prompt = row.form != RecordForm::kWholeText};
  for (const auto& [reply, whole] :
       {std::pair{&row.chosen, &passage.chosen}, std::pair{&row.rejected, &passage.rejected}}) {
    std::vector<MarkedText> pieces = write(joined(row.messages, *reply), nullptr, false);
    if (pieces.size() != passage.pieces.size()) {
      return refusal(row.place, ": chosen and rejected differ before their last message, which ",
                     "needs a chat template.\n  Set chat_template, or let only the last differ.");
    }
    *whole = std::move(pieces.back());
  }
  return passage;
}

std::vector<MarkedText> BuiltinTemplate::write(const Json& messages, const ParsedRow* row,
                                               bool ends_in_prompt) const {
  Turns turns;
  for (const Json& message : messages) {
    turns.push_back({.role = message["role"],
                     .content = content_of(message),
                     .is_learned = row != nullptr && row->learns(turns.size())});
  }
  if (format_ == ChatTemplate::kNone) {
    // What follows the last label cannot change any prediction.
    while (row != nullptr && !row->labels_everything && !turns.back().is_learned) {
      turns.pop_back();
    }
    return write_plain(rounds_of(turns, ends_in_prompt));
  }
  if (format_ == ChatTemplate::kChatGlm2) {
    return {write_numbered(rounds_of(turns, ends_in_prompt))};
  }
  const MarkedText start = {.text = can_spell_opening_ ? opening_ : "",
                            .opens = !can_spell_opening_};
  return {write_marked_up(turns, markup_of(format_), has_markers_, ends_in_prompt, start)};
}

std::string BuiltinTemplate::source() const {
  if (format_ == ChatTemplate::kNone) {
    return absl::StrCat("{%- set opening = ", quoted(opening_), " %}", kPlainSource);
  }
  const std::string start = absl::StrCat("{{- ", quoted(opening_), " }}");
  if (format_ == ChatTemplate::kChatGlm2) {
    return start + kNumberedSource;
  }
  const TurnMarkup& markup = markup_of(format_);
  return absl::StrCat(start, "\n{%- for message in messages %}\n  {{- ", quoted(markup.before_role),
                      " ~ message.role ~ ", quoted(markup.after_role), " ~ message.content",
                      markup.strips_content ? " | trim" : "", " ~ ",
                      quoted(absl::StrCat(markup.end_of_turn, markup.between_turns)),
                      " }}\n{%- endfor %}\n{{- ",
                      quoted(absl::StrCat(markup.before_role, "assistant", markup.after_role)),
                      " if add_generation_prompt else '' }}");
}

}  // namespace lockstep
