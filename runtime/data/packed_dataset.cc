// DPO and SFT data: from a user's rows to packed rows of token ids.
#include "runtime/data/dataset.h"
#include "runtime/data/encoded_rows.h"
#include "runtime/data/example_text.h"
#include "runtime/data/instruction_text.h"
#include "runtime/data/preference_text.h"
#include "runtime/data/prepared_cache.h"
#include "runtime/data/progress.h"
#include "runtime/data/row_remarks.h"
#include "runtime/data/row_writer.h"
#include "runtime/data/truncation.h"

namespace lockstep {
namespace {

struct Kind {
  const char* noun;
  const char* sample;
  decltype(RowReading::parse) parse;
};

constexpr Kind kPairs = {"pair", R"({"prompt": "...", "chosen": "...", "rejected": "..."})",
                         parse_preference};
constexpr Kind kExamples = {"example", R"({"prompt": "...", "completion": "..."})",
                            parse_instruction};

// Cuts encoded rows to fit, and packs them.
class Packer {
 public:
  Packer(const RowSource& source, const DataOptions& options, const TextEncoder& encoder,
         RowWriter writer)
      : source_(source),
        options_(options),
        encoder_(encoder),
        writer_(std::move(writer)),
        remarks_(source, options),
        dropped_(source) {}

  absl::Status add(ParsedRow& row) {
    RETURN_IF_ERROR(remarks_.add(row));
    Row item;
    if (!row.pair.chosen.empty()) {
      cuts_.add(truncate_pair(row.pair, options_.row_length, options_.prompt_limit));
      item.pairs.push_back(std::move(row.pair));
    } else if (first_label(row.example)) {
      cuts_.add(truncate_example(row.example, options_.row_length, options_.prompt_limit));
      item.examples.push_back(std::move(row.example));
    } else {
      dropped_.add(row);
      return absl::OkStatus();
    }
    if (writer_.added() == 0) {
      first_example_ =
          show_briefly(item, row.form == RecordForm::kIds ? nullptr : encoder_.tools());
    }
    RETURN_IF_ERROR(options_.observe ? options_.observe(item) : absl::OkStatus());
    return item.pairs.empty() ? writer_.add(item.examples.front(), row.place)
                              : writer_.add(item.pairs.front(), row.place);
  }

  absl::StatusOr<PreparedData> finish(const Kind& kind) {
    if (writer_.added() == 0 && dropped_.count() > 0) {
      return refusal(source_.name, ": has no label in its ", counted(dropped_.count(), kind.noun),
                     ".\n  Give them a reply from the assistant, or labels other than -100.");
    }
    if (writer_.added() == 0) {
      return refusal(source_.name, ": has no rows.\n  Give it at least one ", kind.noun, ", as ",
                     kind.sample, ".");
    }
    ASSIGN_OR_RETURN(PreparedData data, writer_.finish(kind.noun));
    data.summary += describe_losses(kind.noun);
    data.facts.first_example = first_example_;
    remarks_.finish(encoder_.tools(), data);
    return data;
  }

 private:
  std::string describe_losses(const std::string& noun) const {
    const std::string cut = cuts_.count == 0 ? "; nothing cut" : "; " + cuts_.describe(noun);
    if (dropped_.count() == 0) {
      return cut + (cuts_.count == 0 ? " or dropped" : "; none dropped");
    }
    return absl::StrCat(cut, "; ", counted(dropped_.count(), noun),
                        " dropped for having no label, ", dropped_.where());
  }

  const RowSource& source_;
  const DataOptions& options_;
  const TextEncoder& encoder_;
  RowWriter writer_;
  RowRemarks remarks_;
  RowTally dropped_;
  CutTally cuts_;
  std::string first_example_;
};

absl::StatusOr<PreparedData> prepare(const Kind& kind, const RowSource& source,
                                     const DataOptions& options) {
  TextEncoder encoder(options);
  ASSIGN_OR_RETURN(RowWriter writer,
                   RowWriter::create(source, options.row_length, options.packing));
  Packer packer(source, options, encoder, std::move(writer));
  const auto walk = [&](const RowVisitor& visit) {
    return for_each_row(source, visit, options.most_records);
  };
  RETURN_IF_ERROR(for_each_encoded_row(
      {.name = source.name, .noun = kind.noun, .walk = walk, .parse = kind.parse}, options, encoder,
      [&](ParsedRow& row) { return packer.add(row); }));
  return packer.finish(kind);
}

absl::StatusOr<std::unique_ptr<Dataset>> load(const Kind& kind, const RowSource& source,
                                              const DataOptions& options) {
  ASSIGN_OR_RETURN(PreparedData data, prepare_once(source, kind.noun, options,
                                                   [&] { return prepare(kind, source, options); }));
  return read_written_rows(source, std::move(data));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Dataset>> load_preference_dataset(const RowSource& source,
                                                                 const DataOptions& options) {
  return load(kPairs, source, options);
}

absl::StatusOr<std::unique_ptr<Dataset>> load_instruction_dataset(const RowSource& source,
                                                                  const DataOptions& options) {
  return load(kExamples, source, options);
}

absl::StatusOr<std::unique_ptr<Dataset>> load_preference_dataset(const std::filesystem::path& file,
                                                                 const DataOptions& options) {
  return load(kPairs, source_of_file(file), options);
}

absl::StatusOr<std::unique_ptr<Dataset>> load_instruction_dataset(const std::filesystem::path& file,
                                                                  const DataOptions& options) {
  return load(kExamples, source_of_file(file), options);
}

}  // namespace lockstep
