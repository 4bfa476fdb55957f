// A chat template in Jinja, which Python processes run: see python/lockstep_worker/templates.py.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/data/marked_text.h"
#include "runtime/data/parsed_row.h"
#include "runtime/python/worker_pool.h"
#include "runtime/text/model_files.h"

namespace lockstep {

// Threads may use it at once. Python starts at the first row.
class JinjaTemplate {
 public:
  JinjaTemplate(JinjaSources sources, const Json& variables, const std::string& date,
                const Tokenizer& tokenizer);

  absl::StatusOr<std::vector<Passage>> render(const std::vector<ParsedRow*>& rows) const;

  // If its text lacks a word, it does not read the variable or field of that name.
  bool mentions(const std::string& word) const;

  const std::string& name() const { return sources_.name; }

 private:
  JinjaSources sources_;
  mutable WorkerPool workers_;
};

}  // namespace lockstep
