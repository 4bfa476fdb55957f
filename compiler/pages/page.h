// A page in one file, which runs no script and loads nothing.
#pragma once

#include <filesystem>
#include <vector>

#include "common/status.h"

namespace lockstep {

// `title` is text, and `body` is HTML.
std::string html_page(const std::string& title, const std::string& body);

// The cells are text, and the first row is the heading.
std::string html_table(const std::vector<std::vector<std::string>>& rows);

// The style of one of six series.
std::string colour(size_t index);

// Refuses a `--report` that would replace anything but a page. An empty path passes.
absl::Status check_report_path(const std::filesystem::path& file);
absl::Status write_report(const std::filesystem::path& file, const std::string& page);

}  // namespace lockstep
