#include "runtime/data/corpus_files.h"

#include <algorithm>
#include <set>

#include "runtime/data/corpus_text.h"
#include "runtime/data/example_text.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/indexed_tokens.h"
#include "runtime/data/row_files.h"
#include "runtime/io/file.h"

namespace lockstep {
namespace {

using Path = std::filesystem::path;

constexpr int64_t kShownTokens = 24;

// Each in name order. Pairs win, since their source text often lies beside them.
struct CorpusFiles {
  std::set<std::string> prefixes;
  std::set<std::string> texts;
};

bool is_half_of_pair(const Path& path) {
  return path.extension() == ".bin" || path.extension() == ".idx";
}

std::string prefix_of(Path path) { return path.replace_extension().string(); }

absl::StatusOr<CorpusFiles> list_folder(const Path& folder) {
  CorpusFiles files;
  std::set<std::string> tables;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error);
       !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    const Path& path = entry->path();
    if (path.filename().string().starts_with('.')) {
      continue;
    }
    const RowFormat format = format_by_name(path);
    if (is_half_of_pair(path)) {
      files.prefixes.insert(prefix_of(path));
    } else if (format == RowFormat::kJson || format == RowFormat::kText) {
      files.texts.insert(path.string());
    } else if (format != RowFormat::kUnknown) {
      tables.insert(path.string());
    }
  }
  if (error) {
    return refusal(folder.string(), ": cannot be read: ", error.message(),
                   ".\n  Check its permissions.");
  }
  if (files.texts.empty()) {
    files.texts = std::move(tables);
  }
  if (files.prefixes.empty() && files.texts.empty()) {
    return refusal(folder.string(), ": holds no corpus.\n  Give a folder of .bin and .idx pairs, ",
                   "or of .txt, .jsonl, .parquet or .csv files.");
  }
  return files;
}

absl::StatusOr<CorpusFiles> find_files(const Path& path) {
  if (is_file(path.string() + ".idx") || is_file(path.string() + ".bin")) {
    return CorpusFiles{.prefixes = {path.string()}};
  }
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    return list_folder(path);
  }
  if (is_half_of_pair(path)) {
    return CorpusFiles{.prefixes = {prefix_of(path)}};
  }
  if (!is_file(path)) {
    return refusal(path.string(), ": is not a file, a folder, or the prefix of a .bin and .idx ",
                   "pair.\n  Check the path in input_dir.");
  }
  return CorpusFiles{.texts = {path.string()}};
}

// Reads all the tokens or evenly spread samples, which also checks them against the vocabulary.
absl::StatusOr<uint64_t> scan_tokens(const Sequences& sequences, const Fingerprint& lengths,
                                     const std::string& name, Progress& progress) {
  constexpr int64_t kSamples = 1024;
  const int64_t total = sequences.token_count();
  const bool is_whole = total <= kMostTokensScanned;
  const int64_t length = is_whole ? 1 << 16 : 1 << 10;
  const int64_t stride = is_whole ? length : (total - length) / (kSamples - 1);
  Fingerprint fingerprint = is_whole ? Fingerprint() : lengths;
  std::vector<int32_t> tokens;
  for (int64_t first = 0; first < total; first += stride) {
    progress.update(name, first, "token", static_cast<double>(first) / static_cast<double>(total));
    tokens.resize(std::min(length, total - first));
    RETURN_IF_ERROR(sequences.read(first, tokens));
    for (const int32_t token : tokens) {
      fingerprint.add(token);
    }
  }
  return fingerprint.value();
}

absl::StatusOr<PreparedData> open_pairs(const CorpusFiles& files, const std::string& name,
                                        const DataOptions& options) {
  if (options.observe) {
    return refusal(name, ": holds token ids already, in .bin and .idx files.\n  Train on it as ",
                   "it is, which needs no Python.");
  }
  Progress progress(options.show_progress);
  auto sequences = std::make_shared<JoinedSequences>();
  Fingerprint lengths;
  for (const std::string& prefix : files.prefixes) {
    ASSIGN_OR_RETURN(std::unique_ptr<Sequences> part,
                     open_indexed_tokens(prefix, options.vocabulary_size, lengths, progress));
    sequences->append(std::move(part));
  }
  PreparedData data = {.sequences = sequences};
  ASSIGN_OR_RETURN(data.fingerprint, scan_tokens(*sequences, lengths, name, progress));
  TokenIds first(std::min(sequences->token_count(), kShownTokens));
  RETURN_IF_ERROR(sequences->read(0, first));
  data.facts.first_example = show_briefly({.examples = {{first, first}}}, nullptr);
  return data;
}

}  // namespace

absl::StatusOr<PreparedData> open_corpus(const CorpusSource& source, const DataOptions& options,
                                         TextEncoder& encoder) {
  if (source.rows) {
    return prepare_documents(*source.rows, options, encoder);
  }
  ASSIGN_OR_RETURN(const CorpusFiles files, find_files(source.path));
  if (files.prefixes.empty()) {
    return prepare_text_files(source.path, {files.texts.begin(), files.texts.end()}, options,
                              encoder);
  }
  return open_pairs(files, source.path, options);
}

}  // namespace lockstep
