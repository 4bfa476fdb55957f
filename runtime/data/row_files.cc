#include "runtime/data/row_files.h"

#include <array>
#include <fstream>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

#include "runtime/io/file.h"
#include "runtime/io/text_stream.h"
#include "runtime/python/worker.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string first_bytes(const fs::path& file) {
  std::array<char, 32> bytes = {};
  std::ifstream stream(file, std::ios::binary);
  stream.read(bytes.data(), bytes.size());
  return {bytes.data(), static_cast<size_t>(stream.gcount())};
}

absl::Status refuse_other_kinds(const fs::path& file, std::string_view start) {
  static constexpr std::array<std::array<const char*, 3>, 6> kKinds = {{
      {"PK\x03\x04", "a zip archive or a workbook", "Unpack it, or save the sheet as CSV."},
      {"\xd0\xcf\x11\xe0", "an Excel workbook", "Save the sheet as CSV."},
      {"\x28\xb5\x2f\xfd", "compressed with zstd", "Unpack it, or use gzip."},
      {"\xfd\x37zXZ", "compressed with xz", "Unpack it, or use gzip."},
      {"BZh91AY", "compressed with bzip2", "Unpack it, or use gzip."},
      {"version https://git-lfs", "a Git LFS pointer, not the data", "Run `git lfs pull`."},
  }};
  for (const auto& [magic, kind, fix] : kKinds) {
    if (start.starts_with(magic)) {
      return refusal(file.string(), ": is ", kind, ".\n  ", fix);
    }
  }
  return absl::OkStatus();
}

// What the file starts with counts for more than its name. A pipe has only its name to go by.
absl::StatusOr<RowFormat> find_format(const fs::path& file) {
  const RowFormat named = format_by_name(file);
  if (is_file(file)) {
    const std::string start = first_bytes(file);
    RETURN_IF_ERROR(refuse_other_kinds(file, start));
    if (start.starts_with("PAR1\x15")) {
      return RowFormat::kParquet;
    }
    if (start.starts_with("ARROW1") || start.starts_with("\xff\xff\xff\xff")) {
      return RowFormat::kArrow;
    }
    if (named != RowFormat::kJson && named != RowFormat::kUnknown && starts_as_json(file)) {
      return RowFormat::kJson;
    }
  }
  return named == RowFormat::kUnknown ? RowFormat::kJson : named;
}

absl::Status visit_batch(Json batch, const std::string& prefix, std::optional<double> share,
                         const RowVisitor& visit) {
  Json& rows = batch["rows"];
  const Json& lines = member(batch, "lines");
  for (size_t index = 0; index < rows.size(); ++index) {
    const auto line = lines[index].get<int64_t>();
    RETURN_IF_ERROR(visit({.object = std::move(rows[index]),
                           .place = absl::StrCat(prefix, line),
                           .line = line,
                           .share_read = share}));
  }
  return absl::OkStatus();
}

// The other end of the worker is python/lockstep_worker/tables.py. One reads file after file.
class FileReader {
 public:
  explicit FileReader(const FieldOfColumn& fields) : fields_(fields) {}

  absl::Status visit_file(const fs::path& file, const RowVisitor& visit) {
    ASSIGN_OR_RETURN(const RowFormat format, find_format(file));
    switch (format) {
      case RowFormat::kParquet:
        return visit_arrow(file, "Parquet", visit);
      case RowFormat::kArrow:
        return visit_arrow(file, "Arrow", visit);
      case RowFormat::kCsv:
        return visit_csv(file, visit);
      case RowFormat::kText:
        return for_each_line_of_text(file, visit);
      default:
        return for_each_record(file, visit);
    }
  }

 private:
  absl::Status start_worker(const fs::path& file, const char* kind) {
    if (!worker_) {
      ASSIGN_OR_RETURN(
          worker_, PythonWorker::start("tables", absl::StrCat(file.string(), ": reading ", kind)));
    }
    return absl::OkStatus();
  }

  absl::Status visit_arrow(const fs::path& file, const char* kind, const RowVisitor& visit) {
    RETURN_IF_ERROR(start_worker(file, kind));
    const Json table = {{"path_hex", absl::BytesToHexString(file.string())}, {"kind", kind}};
    RETURN_IF_ERROR(worker_->call("open_arrow", table).status());
    while (true) {
      ASSIGN_OR_RETURN(Json batch, worker_->call("next_arrow_rows", Json::object()));
      if (batch.is_null()) {
        return absl::OkStatus();
      }
      const auto share = batch["share"].get<double>();
      RETURN_IF_ERROR(visit_batch(std::move(batch), file.string() + ": row ", share, visit));
    }
  }

  absl::Status visit_csv(const fs::path& file, const RowVisitor& visit) {
    ASSIGN_OR_RETURN(TextStream stream, TextStream::open(file));
    RETURN_IF_ERROR(start_worker(file, "CSV"));
    const Json table = {{"name", file.string()}, {"fields", fields_}};
    RETURN_IF_ERROR(worker_->call("open_csv", table).status());
    for (bool has_ended = false; !has_ended;) {
      ASSIGN_OR_RETURN(const std::string text, stream.take_untouched_piece());
      has_ended = text.empty();
      ASSIGN_OR_RETURN(Json batch, worker_->call("add_csv_text", {{"text", text}}));
      RETURN_IF_ERROR(
          visit_batch(std::move(batch), file.string() + ":", stream.share_read(), visit));
    }
    return absl::OkStatus();
  }

  const FieldOfColumn& fields_;
  std::unique_ptr<PythonWorker> worker_;
};

}  // namespace

// Prose may start with a bracket or a brace, but hardly with `{"` or `[{"`.
bool starts_as_json(const fs::path& file) {
  absl::StatusOr<TextStream> stream = TextStream::open(file);
  std::string start;
  while (stream.ok() && start.size() < 3) {
    const char next = stream->peek_visible().value_or('\0');
    if (next == '\0') {
      break;
    }
    start += next;
    stream->skip();
  }
  return start.starts_with("{\"") || start == "[{\"";
}

absl::Status for_each_line_of_text(const fs::path& file, const RowVisitor& visit) {
  ASSIGN_OR_RETURN(TextStream stream, TextStream::open(file));
  // The stream itself knows only the white space of ASCII.
  FillerLimit blanks(kLongestBlankBytes);
  while (true) {
    const int64_t line = stream.line();
    ASSIGN_OR_RETURN(const std::optional<std::string> text, stream.take_line());
    if (!text) {
      return absl::OkStatus();
    }
    const std::string_view visible = strip_back(*text);
    if (!blanks.admits(text->size() + 1 - visible.size(), visible.size())) {
      return too_many_blanks(stream.name(), line);
    }
    if (!visible.empty()) {
      RETURN_IF_ERROR(visit({.object = {{"text", visible}},
                             .place = absl::StrCat(stream.name(), ":", line),
                             .line = line,
                             .share_read = stream.share_read()}));
    }
  }
}

RowFormat format_by_name(const fs::path& file) {
  static const std::map<std::string, RowFormat> kFormats = {
      {".parquet", RowFormat::kParquet}, {".arrow", RowFormat::kArrow}, {".json", RowFormat::kJson},
      {".jsonl", RowFormat::kJson},      {".ndjson", RowFormat::kJson}, {".csv", RowFormat::kCsv},
      {".tsv", RowFormat::kCsv},         {".txt", RowFormat::kText}};
  const fs::path name = absl::AsciiStrToLower(file.filename().string());
  static const std::set<fs::path> kPacked = {".gz", ".zst", ".bz2", ".xz", ".zip"};
  const auto found =
      kFormats.find((kPacked.contains(name.extension()) ? name.stem() : name).extension());
  return found == kFormats.end() ? RowFormat::kUnknown : found->second;
}

absl::Status for_each_stored_row(std::span<const fs::path> files, const FieldOfColumn& fields,
                                 const RowVisitor& visit) {
  FileReader reader(fields);
  for (size_t index = 0; index < files.size(); ++index) {
    const RowVisitor with_share_of_all = [&](const Record& record) {
      Record copy = record;
      copy.share_read = (static_cast<double>(index) + record.share_read.value_or(0)) /
                        static_cast<double>(files.size());
      return visit(copy);
    };
    RETURN_IF_ERROR(reader.visit_file(files[index], files.size() == 1 ? visit : with_share_of_all));
  }
  return absl::OkStatus();
}

}  // namespace lockstep
