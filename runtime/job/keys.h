// Looks job keys up in the table, checks their values and describes them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/job/job.h"

namespace lockstep {

// The place of a setting that comes from there.
inline constexpr char kCommandLine[] = "command line";

// `place: key value`, to start a message.
std::string cite(const Setting& setting);

// The key's main name, or nothing if it is unknown.
std::optional<std::string> canonical_key(const std::string& spelling);

std::vector<std::string> all_key_names();

// A sentence on the feature that an unused key belongs to, or nothing.
std::string why_idle(const std::string& key);

bool is_inert_key_of_transformers(const std::string& key);

// Checks the value that `job.settings` has for a known key, and sets the job's field.
absl::Status apply_key(const std::string& key, Job& job);

// Whether a compiled plan depends on the key.
bool shapes_the_plan(const std::string& key);

// The value that a job has for such a key, given or not.
Json value_in(const Job& job, const std::string& key);

// Every key with its default and meaning, as Markdown.
std::string describe_keys();

}  // namespace lockstep
