#include "runtime/data/messages.h"

#include <map>
#include <set>

#include "absl/strings/ascii.h"

#include "runtime/data/fields.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// Templates pass through every earlier message for each reply.
constexpr size_t kMostMessages = 2000;
constexpr int kMostDepth = 100;

// A field and its value, to refuse.
struct Spot {
  const Record& record;
  std::string field;

  absl::Status bad(const std::string& key, const Json& value, const std::string& problem,
                   const std::string& fix) const {
    return bad_value(record, key.empty() ? field : field + "." + key, value, problem, fix);
  }
};

// Tables and ShareGPT keep nested values as JSON in a string. Null if it is not JSON.
Json unquoted(const Json& value) {
  if (!value.is_string()) {
    return value;
  }
  bool is_too_deep = false;
  const auto watch_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    is_too_deep |= depth > kMostDepth;
    return !is_too_deep;
  };
  Json parsed = Json::parse(value.get_ref<const std::string&>(), watch_depth, false);
  return parsed.is_discarded() || is_too_deep ? Json() : parsed;
}

bool is_list_of_objects(const Json& value) {
  return value.is_array() &&
         std::all_of(value.begin(), value.end(), [](const Json& item) { return item.is_object(); });
}

std::string as_name(const Json& text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.get_ref<const std::string&>()));
}

Json as_function(const Json& item) {
  return item.contains("function") ? item : Json{{"type", "function"}, {"function", item}};
}

// Text-only templates would print a list of parts as Python does.
absl::StatusOr<Json> join_parts(const Spot& spot, const Json& parts) {
  std::string text;
  for (const Json& part : parts) {
    const Json& piece = part.is_string() ? part : member(part, "text");
    if (!piece.is_string()) {
      return spot.bad("content", part, "a part that is not text",
                      R"(Keep only parts such as {"type": "text", "text": "..."}.)");
    }
    text += piece.get_ref<const std::string&>();
  }
  return Json(text);
}

absl::StatusOr<Json> read_role_message(const Spot& spot, const Json& value) {
  static const std::set<std::string> kRoles = {"system", "developer", "user",     "assistant",
                                               "tool",   "ipython",   "function", "environment"};
  Json message = Json::object();
  for (const auto& [key, item] : value.items()) {
    const bool is_no_call =
        key == "tool_calls" && (item.empty() || is_missing(item) || item == "[]");
    if (!item.is_null() && !is_no_call) {
      message[key] = item;
    }
  }
  const Json role = member(message, "role");
  if (!role.is_string() || !kRoles.contains(as_name(role))) {
    return spot.bad("role", role, "which is not a known role",
                    R"(Use "system", "user", "assistant" or "tool".)");
  }
  message["role"] = as_name(role);
  if (message.contains("function_call") && !message.contains("tool_calls")) {
    // OpenAI's older form of one call.
    Json call = as_function(message["function_call"]);
    message.erase("function_call");
    message["tool_calls"] = Json::array({std::move(call)});
  }
  if (message.contains("tool_calls")) {
    Json& calls = message["tool_calls"];
    if (!is_list_of_objects(unquoted(calls))) {
      return spot.bad("tool_calls", calls, "which is not a list of calls",
                      R"(Write each as {"function": {"name": "f", "arguments": {}}}.)");
    }
    calls = unquoted(calls);
    if (!message.contains("content")) {
      return message;
    }
  }
  Json& content = message["content"];
  if (content.is_array()) {
    ASSIGN_OR_RETURN(content, join_parts(spot, content));
  }
  if (!content.is_string() && (role != "tool" || content.is_null())) {
    return spot.bad("", value, "which is not a message",
                    R"(Write it as {"role": "user", "content": "text"}.)");
  }
  return message;
}

absl::StatusOr<Json> read_sharegpt_message(const Spot& spot, const Json& value) {
  static const std::map<std::string, std::string> kRoles = {
      {"system", "system"},           {"human", "user"},        {"user", "user"},
      {"gpt", "assistant"},           {"chatgpt", "assistant"}, {"assistant", "assistant"},
      {"function_call", "assistant"}, {"observation", "tool"},  {"tool", "tool"}};
  const Json& speaker = member(value, "from");
  const Json& text = member(value, "value");
  if (!speaker.is_string() || !text.is_string()) {
    return spot.bad("", value, "which is not a message",
                    R"(Write it as {"from": "human", "value": "text"}.)");
  }
  const auto role = kRoles.find(as_name(speaker));
  if (role == kRoles.end()) {
    return spot.bad("from", speaker, "which is not a known speaker",
                    R"(Use "system", "human", "gpt", "function_call" or "observation".)");
  }
  Json message = make_message(role->second, text);
  for (const auto& [key, item] : value.items()) {
    if (key != "from" && key != "value" && !item.is_null()) {
      message.emplace(key, Json(item));
    }
  }
  if (role->first == "function_call") {
    const Json call = unquoted(text);
    const Json calls = call.is_array() ? call : Json::array({call});
    if (!is_list_of_objects(calls)) {
      return spot.bad("value", text, "which is not a call",
                      R"(Write JSON in it, as {"name": "f", "arguments": {}}.)");
    }
    message["content"] = "";
    std::transform(calls.begin(), calls.end(), std::back_inserter(message["tool_calls"]),
                   as_function);
  }
  return read_role_message(spot, message);
}

absl::StatusOr<Json> read_message(const Spot& spot, const Json& value) {
  if (member(value, "role").is_null() && member(value, "from").is_null()) {
    return spot.bad("", value, "which is not a message",
                    R"(Write it as {"role": "user", "content": "text"}.)");
  }
  ASSIGN_OR_RETURN(Json message, member(value, "role").is_null()
                                     ? read_sharegpt_message(spot, value)
                                     : read_role_message(spot, value));
  if (message.contains("weight")) {
    Json& weight = message["weight"];
    const double number =
        weight.is_boolean() ? (weight.get<bool>() ? 1 : 0) : read_number(weight).value_or(-1);
    if (number != 0 && number != 1) {
      return spot.bad("weight", weight, "which is neither 0 nor 1",
                      "Write 0 to leave the message without labels, or 1.");
    }
    weight = static_cast<int>(number);
  }
  return message;
}

absl::StatusOr<Json> read_tools(const Record& record) {
  const Json& given = member(record.object, "tools");
  Json tools = unquoted(given);
  if (is_missing(given) || (tools.is_array() && tools.empty())) {
    return Json();
  }
  if (!is_list_of_objects(tools)) {
    return bad_value(record, "tools", given, "which is not a list of tools",
                     R"(Write each as {"type": "function", "function": {"name": "f"}}.)");
  }
  // ShareGPT lists the bare functions.
  if (has_field(record, "conversations")) {
    std::transform(tools.begin(), tools.end(), tools.begin(), as_function);
  }
  return tools;
}

}  // namespace

Json make_message(const std::string& role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

const std::string& content_of(const Json& message) {
  static const std::string kNotText;
  const Json& content = member(message, "content");
  return content.is_string() ? content.get_ref<const std::string&>() : kNotText;
}

bool is_reply(const Json& message) { return message["role"] == "assistant"; }

bool is_blank(const Json& message) {
  const auto has = [&](const char* key) { return !is_missing(member(message, key)); };
  return strip(content_of(message)).empty() && !has("tool_calls") && !has("reasoning_content") &&
         !has("thinking") && !has("reasoning");
}

bool has_no_weight(const Json& message) { return member(message, "weight") == 0; }

Json joined(Json messages, const Json& more) {
  messages.insert(messages.end(), more.begin(), more.end());
  return messages;
}

absl::StatusOr<Json> read_messages(const Record& record, const std::string& key,
                                   const std::string& role) {
  const Json& value = member(record.object, key);
  if (value.is_string()) {
    return Json::array({make_message(role, value)});
  }
  if (value.is_object()) {
    ASSIGN_OR_RETURN(const Json message, read_message({record, key}, value));
    return Json::array({message});
  }
  if (!value.is_array() || value.empty()) {
    return bad_value(record, key, value, "which is neither text nor a list of messages",
                     absl::StrCat(R"(Write it as "text", or as [{"role": ")", role,
                                  R"(", "content": "text"}].)"));
  }
  if (value.size() > kMostMessages) {
    return refusal(record.place, ": ", key, " has ", value.size(), " messages, over the limit of ",
                   kMostMessages, ".\n  Split the conversation.");
  }
  Json messages = Json::array();
  for (const Json& item : value) {
    const Spot spot = {record, absl::StrCat(key, "[", messages.size(), "]")};
    ASSIGN_OR_RETURN(Json message, read_message(spot, item));
    messages.push_back(std::move(message));
  }
  return messages;
}

absl::StatusOr<Json> read_conversation(const Record& record, const std::string& key) {
  if (const Json& messages = member(record.object, key); !messages.is_array()) {
    return bad_value(record, key, messages, "which is not a list of messages",
                     R"(Write it as [{"role": "user", "content": "text"}, ...].)");
  }
  return read_messages(record, key, "user");
}

absl::StatusOr<Json> read_alpaca_prompt(const Record& record) {
  const Json& given = member(record.object, "history");
  const Json history = is_missing(given) ? Json::array() : unquoted(given);
  const auto is_turn = [](const Json& turn) {
    return turn.is_array() && turn.size() == 2 && turn[0].is_string() && turn[1].is_string();
  };
  if (!history.is_array() || !std::all_of(history.begin(), history.end(), is_turn) ||
      history.size() * 2 > kMostMessages) {
    return bad_value(record, "history", given,
                     absl::StrCat("which is not a list of up to ", kMostMessages / 2, " turns"),
                     R"(Write it as [["question", "reply"], ...].)");
  }
  Json messages = Json::array();
  for (const Json& turn : history) {
    messages.push_back(make_message("user", turn[0]));
    messages.push_back(make_message("assistant", turn[1]));
  }
  ASSIGN_OR_RETURN(const std::string instruction, read_text(record, "instruction"));
  ASSIGN_OR_RETURN(const std::string input, read_text(record, "input"));
  const std::string question =
      instruction + (instruction.empty() || input.empty() ? "" : "\n") + input;
  if (strip(question).empty()) {
    return bad_value(record, "instruction", instruction, "which is empty",
                     "Fill it in, or remove the row.");
  }
  messages.push_back(make_message("user", question));
  return messages;
}

absl::Status read_setting(const Record& record, const TextOptions& options, ParsedRow& row) {
  ASSIGN_OR_RETURN(std::string system, read_text(record, "system"));
  const Json& first = row.messages.front();
  if (system.empty() && first["role"] != "system") {
    system = options.default_system;
  }
  if (const Json message = make_message("system", system); !system.empty() && first != message) {
    row.messages.insert(row.messages.begin(), message);
    ++row.context;
  }
  ASSIGN_OR_RETURN(row.tools, read_tools(record));
  if (const Json& given = member(record.object, "chat_template_kwargs"); !is_missing(given)) {
    row.variables = unquoted(given);
    if (!row.variables.is_object()) {
      return bad_value(record, "chat_template_kwargs", given, "which is not an object",
                       R"(Write it as {"enable_thinking": false}.)");
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep
