#include "runtime/data/corpus_files.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"

#include "runtime/data/fields.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/indexed_tokens.h"
#include "runtime/io/file.h"
#include "runtime/io/text_stream.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

using Path = std::filesystem::path;

// Each in name order. Pairs win, since their source text often lies beside them.
struct CorpusFiles {
  std::set<std::string> prefixes;
  std::set<std::string> texts;
};

bool is_half_of_pair(const Path& path) {
  return path.extension() == ".bin" || path.extension() == ".idx";
}

std::string prefix_of(Path path) { return path.replace_extension().string(); }

std::string text_extension(const Path& path) {
  return absl::AsciiStrToLower(
      (path.extension() == ".gz" ? path.stem() : path).extension().string());
}

bool is_named_as_json(const Path& path) {
  const std::string extension = text_extension(path);
  return extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
}

absl::StatusOr<CorpusFiles> list_folder(const Path& folder) {
  CorpusFiles files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error);
       !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    const Path& path = entry->path();
    if (path.filename().string().starts_with('.')) {
      continue;
    }
    if (is_half_of_pair(path)) {
      files.prefixes.insert(prefix_of(path));
    } else if (is_named_as_json(path) || text_extension(path) == ".txt") {
      files.texts.insert(path.string());
    }
  }
  if (error) {
    return refusal(folder.string(), ": cannot be read: ", error.message(),
                   ".\n  Check its permissions.");
  }
  if (files.prefixes.empty() && files.texts.empty()) {
    return refusal(folder.string(), ": holds no corpus.\n  Give a folder of .bin and .idx pairs, ",
                   "or of .txt, .json or .jsonl files.");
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

// Prose may start with a bracket or a brace, but hardly with `{"` or `[{"`.
absl::StatusOr<bool> holds_records(const Path& path) {
  if (is_named_as_json(path)) {
    return true;
  }
  ASSIGN_OR_RETURN(TextStream stream, TextStream::open(path));
  std::string start;
  while (start.size() < 3 && !start.ends_with('\0')) {
    ASSIGN_OR_RETURN(const char next, stream.peek_visible());
    start += next;
    if (next != '\0') {
      stream.skip();
    }
  }
  return start.starts_with("{\"") || start == "[{\"";
}

// Tokenizes documents into `sequences`.
class DocumentReader {
 public:
  DocumentReader(StoredSequences& sequences, TextEncoder& encoder, Progress& progress)
      : sequences_(sequences), encoder_(encoder), progress_(progress) {}

  absl::Status read_records(const std::string& file) {
    return for_each_record(file, [&](const Record& record) -> absl::Status {
      progress_.update(file, sequences_.size(), "document", record.share_read);
      RETURN_IF_ERROR(require_fields(record, {"text"}, R"(A pretraining row is {"text": "..."}.)"));
      const Json& value = member(record.object, "text");
      if (!value.is_string()) {
        return bad_value(record, "text", value, "which is not a string",
                         "Write it as text in quotes.");
      }
      const auto& text = value.get_ref<const std::string&>();
      if (strip(text).empty()) {
        ++empty_documents_;
        return absl::OkStatus();
      }
      return add(record.place, text);
    });
  }

  absl::Status read_lines(const std::string& file) {
    ASSIGN_OR_RETURN(TextStream stream, TextStream::open(file));
    while (true) {
      progress_.update(file, sequences_.size(), "document", stream.share_read());
      const int64_t line = stream.line();
      ASSIGN_OR_RETURN(const std::optional<std::string> text, stream.take_line());
      if (!text) {
        return absl::OkStatus();
      }
      // White space at the end of a line is invisible, and editors add or remove it at will.
      if (const std::string_view visible = strip_back(*text); !visible.empty()) {
        RETURN_IF_ERROR(add(absl::StrCat(file, ":", line), visible));
      }
    }
  }

  uint64_t fingerprint() const { return fingerprint_.value(); }
  int64_t empty_documents() const { return empty_documents_; }

 private:
  absl::Status add(const std::string& place, std::string_view text) {
    ASSIGN_OR_RETURN(const Tokenizer* tokenizer, encoder_.tokenizer(place));
    ASSIGN_OR_RETURN(const TokenIds ids,
                     encoder_.checked(place, "the text", tokenizer->encode_reply(text)));
    for (const int32_t id : ids) {
      fingerprint_.add(id);
    }
    return sequences_.append(ids);
  }

  StoredSequences& sequences_;
  TextEncoder& encoder_;
  Progress& progress_;
  Fingerprint fingerprint_;
  int64_t empty_documents_ = 0;
};

absl::StatusOr<Corpus> read_texts(const std::set<std::string>& files, TextEncoder& encoder,
                                  Progress& progress) {
  ASSIGN_OR_RETURN(std::unique_ptr<StoredSequences> sequences, StoredSequences::create());
  DocumentReader reader(*sequences, encoder, progress);
  for (const std::string& file : files) {
    ASSIGN_OR_RETURN(const bool is_json, holds_records(file));
    RETURN_IF_ERROR(is_json ? reader.read_records(file) : reader.read_lines(file));
  }
  RETURN_IF_ERROR(sequences->flush());
  return Corpus{std::move(sequences), reader.fingerprint(), reader.empty_documents()};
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

}  // namespace

absl::StatusOr<Corpus> open_corpus(const Path& path, const DataOptions& options,
                                   TextEncoder& encoder, Progress& progress) {
  ASSIGN_OR_RETURN(const CorpusFiles files, find_files(path));
  if (files.prefixes.empty()) {
    return read_texts(files.texts, encoder, progress);
  }
  auto sequences = std::make_shared<JoinedSequences>();
  Fingerprint lengths;
  for (const std::string& prefix : files.prefixes) {
    ASSIGN_OR_RETURN(std::unique_ptr<Sequences> part,
                     open_indexed_tokens(prefix, options.vocabulary_size, lengths, progress));
    sequences->append(std::move(part));
  }
  ASSIGN_OR_RETURN(const uint64_t fingerprint,
                   scan_tokens(*sequences, lengths, path.string(), progress));
  return Corpus{std::move(sequences), fingerprint};
}

}  // namespace lockstep
