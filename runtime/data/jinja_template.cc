#include "runtime/data/jinja_template.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace lockstep {
namespace {

Json spellings_of_markers(const Tokenizer& tokenizer) {
  Json spellings = Json::array();
  for (const auto& [id, spelling] : tokenizer.markers()) {
    spellings.push_back(spelling);
  }
  return spellings;
}

Json request_for(const ParsedRow& row) {
  Json request = {{"place", row.place}, {"messages", row.messages}, {"tools", row.tools}};
  if (!row.variables.is_null()) {
    request["variables"] = row.variables;
  }
  if (row.is_pair()) {
    request["replies"] = Json::array({row.chosen, row.rejected});
  } else if (row.is_prompt()) {
    request["replies"] = Json::array();
  } else if (!row.labels_everything) {
    Json& learned = request["learned"] = Json::array();
    for (size_t index = 0; index < row.messages.size(); ++index) {
      if (row.learns(index)) {
        learned.push_back(index);
      }
    }
  }
  return request;
}

Passage passage_of(const ParsedRow& row, const Json& texts) {
  if (row.is_pair()) {
    return {.pieces = {MarkedText{.text = texts[0]}},
            .chosen = {.text = texts[1]},
            .rejected = {.text = texts[2]}};
  }
  Passage passage;
  MarkedText& whole = passage.pieces.emplace_back();
  for (size_t index = 0; index < texts.size(); ++index) {
    whole.add(texts[index].get_ref<const std::string&>(), /*is_reply=*/index % 2 == 1);
  }
  return passage;
}

}  // namespace

JinjaTemplate::JinjaTemplate(JinjaSources sources, const Json& variables, const std::string& date,
                             const Tokenizer& tokenizer)
    : sources_(std::move(sources)),
      workers_("templates", sources_.name + ": this chat template",
               {{"name", sources_.name},
                {"sources", sources_.by_use},
                {"variables", variables},
                {"markers", spellings_of_markers(tokenizer)},
                {"date", date}}) {
  const auto is_in_word = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  for (const auto& [use, source] : sources_.by_use) {
    for (auto end = source.begin(); end != source.end();) {
      const auto start = std::find_if(end, source.end(), is_in_word);
      end = std::find_if_not(start, source.end(), is_in_word);
      words_.emplace(start, end);
      // As in message.name or message['name'].
      if (start != source.begin() && absl::StrContains(".'\"", *(start - 1))) {
        fields_.emplace(start, end);
      }
    }
  }
}

absl::StatusOr<std::vector<Passage>> JinjaTemplate::render(
    const std::vector<ParsedRow*>& rows) const {
  Json arguments = {{"rows", Json::array()}};
  for (const ParsedRow* row : rows) {
    arguments["rows"].push_back(request_for(*row));
  }
  ASSIGN_OR_RETURN(const Json results, workers_.call("render", std::move(arguments)));
  std::vector<Passage> passages;
  passages.reserve(rows.size());
  for (ParsedRow* row : rows) {
    const Json& result = results[passages.size()];
    row->remarks = result["remarks"];
    passages.push_back(passage_of(*row, result["texts"]));
  }
  return passages;
}

bool JinjaTemplate::mentions(const std::string& variable) const {
  return words_.contains(variable);
}

bool JinjaTemplate::mentions_field(const std::string& field) const {
  return fields_.contains(field);
}

}  // namespace lockstep
