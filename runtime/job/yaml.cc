#include "runtime/job/yaml.h"

#include <yaml.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

#include "runtime/job/values.h"

namespace lockstep {
namespace {

constexpr int kDeepest = 32;
// With aliases written out, which can double a document at each line.
constexpr size_t kMostValues = 10'000;
constexpr size_t kMostBytes = size_t{4} << 20;

std::string text_of(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

struct Event {
  yaml_event_type_t type = YAML_NO_EVENT;
  int line = 0;
  std::string anchor;  // That it sets, or that an alias names.
  std::string tag;
  std::string text;
  bool is_plain = false;  // Written without quotes.
};

Event copy_of(const yaml_event_t& raw) {
  Event event = {raw.type, static_cast<int>(raw.start_mark.line) + 1};
  const auto take_names = [&](const auto& node) {
    event.anchor = text_of(node.anchor);
    event.tag = text_of(node.tag);
  };
  if (raw.type == YAML_SCALAR_EVENT) {
    const auto& scalar = raw.data.scalar;
    take_names(scalar);
    event.text.assign(reinterpret_cast<const char*>(scalar.value), scalar.length);
    event.is_plain = scalar.style == YAML_PLAIN_SCALAR_STYLE;
  } else if (raw.type == YAML_SEQUENCE_START_EVENT) {
    take_names(raw.data.sequence_start);
  } else if (raw.type == YAML_MAPPING_START_EVENT) {
    take_names(raw.data.mapping_start);
  } else if (raw.type == YAML_ALIAS_EVENT) {
    event.anchor = text_of(raw.data.alias.anchor);
  }
  return event;
}

Json plain_value(const std::string& text, bool is_top_level) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word.empty() || word == "~" || word == "null") {
    return nullptr;
  }
  if (word == "true" || word == "false") {
    return word == "true";
  }
  if (Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
      number.is_number() && (!is_top_level || number.dump() == text)) {
    return number;
  }
  if (!is_top_level && (word == "yes" || word == "on" || word == "no" || word == "off")) {
    return word == "yes" || word == "on";
  }
  return text;
}

class Reader {
 public:
  Reader(const std::string& text, const std::string& name) : text_(text), name_(name) {
    yaml_parser_initialize(&parser_);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const yaml_char_t*>(text.data()),
                                 text.size());
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { yaml_parser_delete(&parser_); }

  absl::StatusOr<JsonDocument> read() {
    JsonDocument document = {.name = name_};
    for (Event event; event.type != YAML_STREAM_END_EVENT;) {
      ASSIGN_OR_RETURN(event, next());
      if (event.type != YAML_DOCUMENT_START_EVENT) {
        continue;
      }
      ASSIGN_OR_RETURN(event, next());
      ASSIGN_OR_RETURN(Node node, read_node(event, 0));
      if (node.value.is_null()) {
        continue;
      }
      if (!document.object.is_null()) {
        return refuse(event.line, "starts a second document.\n  Remove the `---` before it.");
      }
      if (!node.value.is_object()) {
        return refuse(event.line, "holds ", excerpt(node.value),
                      ", and no keys.\n  Write each as `key: value`, with the space.");
      }
      document.object = std::move(node.value);
      document.lines = std::move(node.lines);
    }
    if (document.object.is_null()) {
      return refusal(name_, ": is empty.\n  It must hold lines of `key: value`.");
    }
    return document;
  }

 private:
  struct Node {
    Json value;
    std::map<std::string, int> lines;  // Of a mapping's keys.
  };
  struct Anchored {
    Json value;
    size_t values = 0;
    size_t bytes = 0;
  };

  template <typename... Parts>
  absl::Status refuse(int line, const Parts&... parts) const {
    return refusal(name_, ":", line, ": ", parts...);
  }

  absl::Status syntax_error() const {
    const std::vector<std::string> lines = absl::StrSplit(text_, '\n');
    const std::string_view before = std::string_view(text_).substr(0, parser_.problem_offset);
    const size_t index = parser_.error == YAML_READER_ERROR ? std::ranges::count(before, '\n')
                                                            : parser_.problem_mark.line;
    const std::string line = index < lines.size() ? lines[index] : "";
    const bool has_tab = line.find('\t') != std::string::npos;
    const std::string context =
        parser_.context == nullptr
            ? ""
            : absl::StrCat(", ", parser_.context, " from line ", parser_.context_mark.line + 1);
    return refuse(static_cast<int>(index) + 1, excerpt(line), " is not valid YAML: ",
                  parser_.problem == nullptr ? "out of memory" : parser_.problem, context, ".\n  ",
                  has_tab ? "The line has a tab. Indent with spaces."
                          : "Write `key: value` with the space, indent a level's keys alike, and "
                            "put a value with signs such as : or { in 'single quotes'.");
  }

  absl::StatusOr<Event> next() {
    yaml_event_t raw;
    if (yaml_parser_parse(&parser_, &raw) == 0) {
      return syntax_error();
    }
    Event event = copy_of(raw);
    yaml_event_delete(&raw);
    return event;
  }

  absl::Status count(const Event& event, size_t values, size_t bytes, int depth) {
    values_ += values;
    bytes_ += bytes;
    if (values_ > kMostValues || bytes_ > kMostBytes || depth > kDeepest) {
      return refuse(event.line, "is past a job's limits of ", kMostValues, " values, ",
                    format_bytes(kMostBytes), " and ", kDeepest,
                    " levels.\n  Check that this file is a job.");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Node> read_alias(const Event& event, int depth) {
    const auto found = anchors_.find(event.anchor);
    if (found == anchors_.end()) {
      return refuse(event.line, "*", event.anchor,
                    " names no anchor above it.\n  Mark a value with &", event.anchor,
                    ", or put this one in quotes.");
    }
    RETURN_IF_ERROR(count(event, found->second.values, found->second.bytes, depth));
    return Node{found->second.value};
  }

  absl::StatusOr<Node> read_node(const Event& event, int depth) {
    if (event.type == YAML_ALIAS_EVENT) {
      return read_alias(event, depth);
    }
    constexpr std::array kTags = {
        "",           YAML_STR_TAG, YAML_INT_TAG, YAML_FLOAT_TAG, YAML_BOOL_TAG, YAML_NULL_TAG,
        YAML_SEQ_TAG, YAML_MAP_TAG};
    if (std::ranges::count(kTags, event.tag) == 0) {
      return refuse(event.line, "has the tag ", excerpt(event.tag),
                    ", which a job cannot use.\n  Write the plain value.");
    }
    const Anchored before = {{}, values_, bytes_};
    RETURN_IF_ERROR(count(event, 1, event.text.size(), depth));
    Node node;
    if (event.type == YAML_MAPPING_START_EVENT) {
      ASSIGN_OR_RETURN(node, read_mapping(depth));
    } else if (event.type == YAML_SEQUENCE_START_EVENT) {
      ASSIGN_OR_RETURN(node.value, read_list(depth));
    } else if (event.tag.empty() ? event.is_plain : event.tag != YAML_STR_TAG) {
      node.value = plain_value(event.text, depth == 1);
    } else {
      node.value = event.text;
    }
    if (!event.anchor.empty()) {
      anchors_[event.anchor] = {node.value, values_ - before.values, bytes_ - before.bytes};
    }
    return node;
  }

  absl::StatusOr<Json> read_list(int depth) {
    Json list = Json::array();
    while (true) {
      ASSIGN_OR_RETURN(const Event event, next());
      if (event.type == YAML_SEQUENCE_END_EVENT) {
        return list;
      }
      ASSIGN_OR_RETURN(Node element, read_node(event, depth + 1));
      list.push_back(std::move(element.value));
    }
  }

  absl::StatusOr<Node> read_mapping(int depth) {
    Node mapping = {Json::object()};
    std::vector<std::pair<int, Json>> merged;
    while (true) {
      ASSIGN_OR_RETURN(const Event key, next());
      if (key.type == YAML_MAPPING_END_EVENT) {
        break;
      }
      if (key.type != YAML_SCALAR_EVENT) {
        return refuse(key.line, "has a key that is not a name.\n",
                      "  Put a value that starts with { or [ in 'single quotes'.");
      }
      RETURN_IF_ERROR(count(key, 0, key.text.size(), depth));
      ASSIGN_OR_RETURN(const Event start, next());
      ASSIGN_OR_RETURN(Node node, read_node(start, depth + 1));
      if (key.is_plain && key.text == "<<") {
        merged.emplace_back(key.line, std::move(node.value));
      } else if (mapping.lines.try_emplace(key.text, key.line).second) {
        mapping.value[key.text] = std::move(node.value);
      } else if (mapping.value[key.text] != node.value) {
        return refuse(key.line, excerpt(key.text), " is ", excerpt(node.value), " here, but ",
                      excerpt(mapping.value[key.text]), " on line ", mapping.lines[key.text],
                      ".\n  Keep one of the two.");
      }
    }
    for (const auto& [line, sources] : merged) {
      RETURN_IF_ERROR(merge(sources, line, mapping));
    }
    return mapping;
  }

  // A mapping's own keys win, and then those of the earlier source.
  absl::Status merge(const Json& sources, int line, Node& mapping) const {
    for (const Json& source : sources.is_array() ? sources : Json::array({sources})) {
      if (!source.is_object()) {
        return refuse(line, "<< has ", excerpt(source),
                      ".\n  Give it a mapping, as in `<<: *base`.");
      }
      for (const auto& [key, value] : source.items()) {
        if (mapping.lines.try_emplace(key, line).second) {
          mapping.value[key] = value;
        }
      }
    }
    return absl::OkStatus();
  }

  const std::string& text_;
  const std::string& name_;
  yaml_parser_t parser_{};
  std::map<std::string, Anchored> anchors_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<JsonDocument> parse_yaml_document(const std::string& text, const std::string& name) {
  absl::StatusOr<JsonDocument> document = Reader(text, name).read();
  // Text that is copied from a web page has them, and no editor shows them.
  if (const size_t at = text.find(":\u00a0"); !document.ok() && at != std::string::npos) {
    return refusal(name, ":", std::ranges::count(text.substr(0, at), '\n') + 1,
                   ": has a no-break space (U+00A0) after the colon.\n  Type a plain space there.");
  }
  return document;
}

}  // namespace lockstep
