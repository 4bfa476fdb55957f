#include "compiler/pages/page.h"

#include "compiler/pages/svg.h"
#include "runtime/io/file.h"

namespace lockstep {
namespace {

constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="lockstep">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
)";

constexpr char kStyle[] = R"(<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1040px; margin: 2em auto; padding: 0 1em; }
h1, p, pre { overflow-wrap: anywhere; white-space: pre-wrap; }
h2 { margin: 1.8em 0 0.3em; }
table { border-collapse: collapse; font-size: 13px; width: 100%; }
td, th { border-bottom: 1px solid #8884; padding: 4px 8px; text-align: right; white-space: nowrap; }
tr > :nth-child(2), tr > :last-child { text-align: left; white-space: normal; }
pre { background: #8882; font-size: 13px; padding: 0.7em; }
svg { width: 100%; }
text { fill: currentColor; font-size: 12px; dominant-baseline: middle; }
.before { text-anchor: end; translate: -8px 0; }
.after { translate: 9px 0; }
.below { text-anchor: middle; translate: 0 14px; }
.title { text-anchor: middle; translate: 0 34px; }
.above { translate: 0 -14px; }
.grid { stroke: #8883; }
.limit { stroke: #d55e00; stroke-dasharray: 6 4; }
.apart { stroke: Canvas; stroke-width: 0.6; }
.legend { font-size: 13px; margin: 0 0 0.6em; }
.legend span { margin-right: 1.4em; }
i, rect, circle, polygon { background: var(--colour); fill: var(--colour); }
.legend i { display: inline-block; height: 0.8em; margin-right: 0.4em; width: 0.8em; }
.curve { fill: none; stroke: var(--colour); stroke-width: 1.6; }
.dashed { stroke-dasharray: 7 7; } .dotted { stroke-dasharray: 2 5; }
.c0 { --colour: #0072b2; } .c1 { --colour: #e69f00; } .c2 { --colour: #009e73; }
.c3 { --colour: #cc79a7; } .c4 { --colour: #56b4e9; } .c5 { --colour: #999999; }
</style>
)";

}  // namespace

std::string html_page(const std::string& title, const std::string& body) {
  return absl::StrCat(kHead, "<title>", escape_html(title), "</title>\n", kStyle,
                      "</head><body>\n<h1>", escape_html(title), "</h1>\n", body,
                      "</body></html>\n");
}

std::string html_table(const std::vector<std::vector<std::string>>& rows) {
  std::string html = "<table>\n";
  const char* cell = "th";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& text : row) {
      absl::StrAppend(&html, "<", cell, ">", escape_html(text), "</", cell, ">");
    }
    html += "</tr>\n";
    cell = "td";
  }
  return html + "</table>\n";
}

std::string colour(size_t index) { return absl::StrCat("c", index); }

absl::Status check_report_path(const std::filesystem::path& file) {
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored) ||
      (is_file(file) &&
       (file.extension() == ".html" || std::filesystem::is_empty(file, ignored)))) {
    return absl::OkStatus();
  }
  return refusal("command line: --report ", file.string(),
                 " exists and is not a page.\n  Name a new file, as in --report report.html.");
}

absl::Status write_report(const std::filesystem::path& file, const std::string& page) {
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  const absl::Status written = write_file(file, page);
  return written.ok() ? written : refusal(written.message());
}

}  // namespace lockstep
