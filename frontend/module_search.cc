#include "frontend/module_search.h"

#include "absl/strings/str_join.h"

#include "common/suggest.h"
#include "runtime/text/pattern.h"

namespace lockstep {
namespace {

absl::StatusOr<bool> matches(const Pattern& pattern, Module& module, MatchBudget& budget) {
  const std::string name = module.path();
  ASSIGN_OR_RETURN(auto found, pattern.find_all(name, budget));
  if (found.empty() && module.splittable_weight()) {
    ASSIGN_OR_RETURN(found, pattern.find_all(name + ".weight", budget));
  }
  return !found.empty();
}

}  // namespace

std::vector<Module*> modules_where(Module& root, absl::FunctionRef<bool(Module&)> is_wanted) {
  std::vector<Module*> found(is_wanted(root) ? 1 : 0, &root);
  for (Module* child : root.children()) {
    std::ranges::copy(modules_where(*child, is_wanted), std::back_inserter(found));
  }
  return found;
}

absl::StatusOr<std::vector<Module*>> match(const std::string& pattern,
                                           const std::vector<Module*>& modules, const char* kind) {
  constexpr size_t kLongestPattern = 1000;
  if (pattern.size() > kLongestPattern) {
    return refusal(excerpt(pattern), " is longer than ", kLongestPattern,
                   " characters.\n  Split it into several keys.");
  }
  const absl::StatusOr<Pattern> expression = Pattern::for_whole_names(pattern);
  if (!expression.ok()) {
    return refusal(excerpt(pattern),
                   " is not a regular expression: ", expression.status().message(),
                   ".\n  Escape special characters with a backslash.");
  }
  std::vector<Module*> matched;
  std::vector<std::string> names;
  MatchBudget budget;
  for (Module* module : modules) {
    names.push_back(module->path());
    const absl::StatusOr<bool> is_matched = matches(*expression, *module, budget);
    if (!is_matched.ok()) {
      return refusal(excerpt(pattern), " cannot be matched with ", module->path(), ": ",
                     is_matched.status().message(),
                     ".\n  Write .* in place of a repeated group that itself repeats.");
    }
    if (*is_matched) {
      matched.push_back(module);
    }
  }
  if (matched.empty()) {
    return refusal(excerpt(pattern), " matches no ", kind,
                   ".\n  Near names: ", absl::StrJoin(nearest_words(pattern, names, 3), ", "), ".");
  }
  return matched;
}

}  // namespace lockstep
