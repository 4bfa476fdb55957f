// Reads a Python pickle as data. Nothing is imported or called: where Python would call a function,
// this only notes the function's name and its arguments.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

namespace lockstep {

// Objects refer to each other by index, so no depth of nesting and no cycle needs recursion.
struct Pickle {
  enum class Kind {
    kOther,         // None, a boolean or a float.
    kInteger,       // `integer`
    kText,          // `text`
    kTuple,         // `items`
    kList,          // `items`
    kDict,          // `items`: a key, its value, the next key. An OrderedDict is one too.
    kGlobal,        // `text`, such as "torch.FloatStorage".
    kCall,          // `items`: a global, and the tuple of its arguments.
    kPersistentId,  // `items`: the one object that names something outside the pickle.
  };

  struct Object {
    Kind kind = Kind::kOther;
    int64_t integer = 0;
    std::string text;
    std::vector<int32_t> items;
  };

  const Object& item(const Object& parent, size_t index) const {
    return objects[parent.items[index]];
  }

  std::vector<Object> objects;
  int32_t root = 0;
};

// Reads protocols 2 to 5, as far as torch.save() uses them for a state dict. Refuses any global but
// collections.OrderedDict and those that `is_known` accepts. Messages start with `name`.
absl::StatusOr<Pickle> parse_pickle(std::string_view bytes, const std::string& name,
                                    const std::function<bool(const std::string&)>& is_known);

}  // namespace lockstep
