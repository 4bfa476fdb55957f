// The tokenizer and the chat template that a job's options come to.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "common/status.h"
#include "runtime/data/builtin_templates.h"
#include "runtime/data/dataset.h"
#include "runtime/data/jinja_template.h"

namespace lockstep {

struct TextTools {
  std::filesystem::path path;
  std::unique_ptr<Tokenizer> tokenizer;
  SpecialTokens special;  // With the job's EOS.
  // The Jinja template is used if there is one, and else the built-in one.
  std::unique_ptr<JinjaTemplate> jinja;
  ChatTemplate format = ChatTemplate::kNone;
  std::unique_ptr<BuiltinTemplate> builtin;  // Of that format.
  std::unique_ptr<BuiltinTemplate> plain;    // For rows that get no template.

  // `options` has a way to find the tokenizer.
  static absl::StatusOr<TextTools> load(const DataOptions& options);

  std::string spell(int32_t id) const { return tokenizer->decode_each({id}).front(); }
};

// Whether chat_template's value is one of our names, and not a file.
bool is_template_name(const std::string& name);

}  // namespace lockstep
