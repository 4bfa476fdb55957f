// A chat template in Jinja, which Python processes run: see python/lockstep_worker/templates.py.
#pragma once

#include <set>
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

  // Adds to each row's remarks.
  absl::StatusOr<std::vector<Passage>> render(const std::vector<ParsedRow*>& rows) const;

  // These go by its text, so they may find a name that it does not use, but miss none.
  bool mentions(const std::string& variable) const;
  bool mentions_field(const std::string& field) const;

  const std::string& name() const { return sources_.name; }

 private:
  JinjaSources sources_;
  mutable WorkerPool workers_;
  std::set<std::string> words_;
  std::set<std::string> fields_;
};

}  // namespace lockstep
