#include "runtime/data/corpus_text.h"

#include "runtime/data/encoded_rows.h"
#include "runtime/data/example_text.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/instruction_text.h"
#include "runtime/data/prepared_cache.h"
#include "runtime/data/progress.h"
#include "runtime/data/row_files.h"
#include "runtime/data/row_remarks.h"

namespace lockstep {
namespace {

using Path = std::filesystem::path;

// Here a file whose name says nothing is prose, unless it starts as rows do.
absl::Status for_each_document(const Path& file, int rules, const RowVisitor& visit) {
  const RowFormat format = format_by_name(file);
  const bool may_be_prose =
      format == RowFormat::kUnknown || (rules != kTextRules && format == RowFormat::kCsv);
  return may_be_prose && !starts_as_json(file) ? for_each_line_of_text(file, visit)
                                               : for_each_row(source_of_file(file), visit);
}

absl::StatusOr<PreparedData> tokenize(const RowSource& source, const RowWalk& walk,
                                      const DataOptions& options, TextEncoder& encoder) {
  ASSIGN_OR_RETURN(std::unique_ptr<StoredSequences> sequences, StoredSequences::create());
  PreparedData data;
  Fingerprint fingerprint;
  RowRemarks remarks(source, options);
  int64_t empty = 0;
  const auto add = [&](const ParsedRow& row) -> absl::Status {
    RETURN_IF_ERROR(remarks.add(row));
    const TokenIds& ids = row.example.ids;
    if (ids.empty()) {
      ++empty;
      return absl::OkStatus();
    }
    if (sequences->size() == 0) {
      data.facts.first_example = show_briefly({.examples = {row.example}}, encoder.tools());
    }
    for (const int32_t id : ids) {
      fingerprint.add(id);
    }
    RETURN_IF_ERROR(options.observe ? options.observe({.examples = {row.example}})
                                    : absl::OkStatus());
    return sequences->append(ids);
  };
  RETURN_IF_ERROR(for_each_encoded_row(
      {.name = source.name, .noun = "document", .walk = walk, .parse = parse_document}, options,
      encoder, add));
  RETURN_IF_ERROR(sequences->flush());
  data.sequences = std::move(sequences);
  data.fingerprint = fingerprint.value();
  if (empty > 0) {
    data.summary =
        absl::StrCat("; ", counted(empty, "empty document"), " dropped before the split");
  }
  remarks.finish(encoder.tools(), data);
  return data;
}

}  // namespace

absl::StatusOr<PreparedData> prepare_documents(const RowSource& source, const DataOptions& options,
                                               TextEncoder& encoder) {
  const auto walk = [&](const RowVisitor& visit) { return for_each_row(source, visit); };
  return prepare_once(source, "documents", options,
                      [&] { return tokenize(source, walk, options, encoder); });
}

absl::StatusOr<PreparedData> prepare_text_files(const std::string& name,
                                                const std::vector<Path>& files,
                                                const DataOptions& options, TextEncoder& encoder) {
  const RowSource source = {.name = name, .files = files};
  const auto walk = [&](const RowVisitor& visit) {
    for (const Path& file : files) {
      RETURN_IF_ERROR(for_each_document(file, options.text.rules, visit));
    }
    return absl::OkStatus();
  };
  return prepare_once(source, "text files", options,
                      [&] { return tokenize(source, walk, options, encoder); });
}

}  // namespace lockstep
