// A result, as one line of JSON on the standard output.
#pragma once

#include <iostream>
#include <string>

#include "absl/strings/str_cat.h"

namespace lockstep::benchmark {

// No text here needs escapes.
class Line {
 public:
  explicit Line(const std::string& name) : text_(absl::StrCat(R"({"name": ")", name, "\"")) {}

  Line& text(const char* key, const std::string& value) { return number(key, '"' + value + '"'); }

  template <typename Number>
  Line& number(const char* key, const Number& value) {
    absl::StrAppend(&text_, ", \"", key, "\": ", value);
    return *this;
  }

  void print() const { std::cout << text_ << "}\n" << std::flush; }

 private:
  std::string text_;
};

}  // namespace lockstep::benchmark
