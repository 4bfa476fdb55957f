#include "runtime/text/metaspace.h"

#include "absl/strings/str_replace.h"

#include "runtime/text/settings.h"
#include "runtime/text/unicode.h"

namespace lockstep {

absl::StatusOr<Metaspace> Metaspace::parse(const SortedJson& part, const std::string& file) {
  Metaspace result;
  const SortedJson& mark = member(part, "replacement");
  result.mark_ = mark.is_string() ? mark.get<std::string>() : "";
  if (result.mark_.empty() || first_character(result.mark_) != result.mark_) {
    return malformed(file, "the replacement of Metaspace", mark, "one character");
  }
  const SortedJson& scheme = member(part, "prepend_scheme");
  if (!scheme.is_null() && scheme != "always" && scheme != "first" && scheme != "never") {
    return malformed(file, "prepend_scheme", scheme, "always, first or never");
  }
  // Older files have this flag instead of a scheme.
  ASSIGN_OR_RETURN(const auto adds_space, read_flag(part, "add_prefix_space", file));
  ASSIGN_OR_RETURN(const auto splits, read_flag(part, "split", file));
  result.marks_first_ = adds_space.value_or(true) && scheme != "never";
  result.marks_others_ = result.marks_first_ && scheme != "first";
  result.splits_ = splits.value_or(true);
  return result;
}

void Metaspace::split(std::string_view stretch, bool is_first,
                      const std::function<void(std::string_view word)>& visit) const {
  std::string marked = absl::StrReplaceAll(std::string(stretch), {{" ", mark_}});
  if ((is_first ? marks_first_ : marks_others_) && !marked.starts_with(mark_)) {
    marked.insert(0, mark_);
  }
  for (std::string_view rest = marked; !rest.empty();) {
    const std::string_view word = splits_ ? rest.substr(0, rest.find(mark_, 1)) : rest;
    visit(word);
    rest.remove_prefix(word.size());
  }
}

}  // namespace lockstep
