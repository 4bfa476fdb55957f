#include "frontend/module_search.h"

#include <regex>

#include "absl/strings/str_join.h"

#include "common/suggest.h"

namespace lockstep {

std::vector<Module*> modules_where(Module& root, absl::FunctionRef<bool(Module&)> is_wanted) {
  std::vector<Module*> found(is_wanted(root) ? 1 : 0, &root);
  for (Module* child : root.children()) {
    std::ranges::copy(modules_where(*child, is_wanted), std::back_inserter(found));
  }
  return found;
}

absl::StatusOr<std::vector<Module*>> match(const std::string& pattern,
                                           const std::vector<Module*>& modules, const char* kind) {
  // std::regex recurses once for each character of its pattern.
  constexpr size_t kLongestPattern = 1000;
  if (pattern.size() > kLongestPattern) {
    return refusal(excerpt(pattern), " is longer than ", kLongestPattern,
                   " characters.\n  Split it into several keys.");
  }
  std::vector<Module*> matched;
  std::vector<std::string> names;
  try {
    const std::regex expression(pattern);
    for (Module* module : modules) {
      names.push_back(module->path());
      if (std::regex_match(module->path(), expression) ||
          (module->splittable_weight() &&
           std::regex_match(module->path() + ".weight", expression))) {
        matched.push_back(module);
      }
    }
  } catch (const std::regex_error& error) {
    return refusal(excerpt(pattern), " is not a regular expression: ", error.what(),
                   "\n  Escape special characters with a backslash.");
  }
  if (matched.empty()) {
    return refusal(excerpt(pattern), " matches no ", kind,
                   ".\n  Near names: ", absl::StrJoin(nearest_words(pattern, names, 3), ", "), ".");
  }
  return matched;
}

}  // namespace lockstep
