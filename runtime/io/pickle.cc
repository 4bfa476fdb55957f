// A pickle is a program for a stack machine. Besides the stack of objects there is a stack of
// marks, each the start of a run of objects that one opcode will take, and a memo of objects that
// are used again. No opcode reaches below the last mark, except to take that mark.
#include "runtime/io/pickle.h"

#include <map>
#include <utility>

#include "absl/strings/str_format.h"

#include "runtime/io/json.h"
#include "runtime/io/little_endian.h"

namespace lockstep {
namespace {

using Kind = Pickle::Kind;
using Indices = std::vector<int32_t>;

// A tensor takes about 30 opcodes, and the longest texts are tensors' names.
constexpr int64_t kMostOpcodes = 4'000'000;
constexpr size_t kLongestText = 1024;
constexpr char kOrderedDict[] = "collections.OrderedDict";
constexpr char kSaveStateDict[] =
    "Save the weights alone, with torch.save(model.state_dict(), FILE) or as safetensors.";

// The names are those of Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class Machine {
 public:
  Machine(std::string_view bytes, std::string name,
          std::function<bool(const std::string&)> is_known)
      : bytes_(bytes), name_(std::move(name)), is_known_(std::move(is_known)) {}

  absl::StatusOr<Pickle> run() && {
    for (int64_t count = 0; count < kMostOpcodes; ++count) {
      ASSIGN_OR_RETURN(const uint64_t code, read_number(1));
      if (static_cast<Opcode>(code) == Opcode::kStop) {
        ASSIGN_OR_RETURN(pickle_.root, top());
        return std::move(pickle_);
      }
      RETURN_IF_ERROR(step(static_cast<Opcode>(code)));
    }
    return not_weights(absl::StrCat("more than ", kMostOpcodes, " opcodes"));
  }

 private:
  absl::Status step(Opcode code) {
    switch (code) {
      case Opcode::kProto:
        return read(1).status();
      case Opcode::kFrame:
        return read(8).status();
      case Opcode::kMark:
        marks_.push_back(stack_.size());
        return absl::OkStatus();
      case Opcode::kBinPut:
        return remember(read_number(1));
      case Opcode::kLongBinPut:
        return remember(read_number(4));
      case Opcode::kMemoize:
        return remember(memo_.size());
      case Opcode::kBinGet:
        return recall(read_number(1));
      case Opcode::kLongBinGet:
        return recall(read_number(4));
      case Opcode::kGlobal:
        return read_global();
      case Opcode::kStackGlobal:
        return global_from_stack();
      case Opcode::kReduce:
        return reduce();
      case Opcode::kBuild:  // Sets attributes, and no weight is one: a state dict has _metadata.
        return pop(1).status();
      case Opcode::kAppend:
        return extend(Kind::kList, pop(1));
      case Opcode::kAppends:
        return extend(Kind::kList, pop_to_mark());
      case Opcode::kSetItem:
        return extend(Kind::kDict, pop(2));
      case Opcode::kSetItems:
        return extend(Kind::kDict, pop_to_mark());
      default:
        return make_value(code);
    }
  }

  absl::Status make_value(Opcode code) {
    switch (code) {
      case Opcode::kBinFloat:
        RETURN_IF_ERROR(read(8).status());
        return push({});
      case Opcode::kNone:
      case Opcode::kNewTrue:
      case Opcode::kNewFalse:
        return push({});
      case Opcode::kBinInt1:
        return read_integer(1, /*is_signed=*/false);
      case Opcode::kBinInt2:
        return read_integer(2, /*is_signed=*/false);
      case Opcode::kBinInt:
        return read_integer(4, /*is_signed=*/true);
      case Opcode::kLong1: {
        ASSIGN_OR_RETURN(const uint64_t size, read_number(1));
        return read_integer(size, /*is_signed=*/true);
      }
      case Opcode::kShortBinUnicode:
        return read_text(1);
      case Opcode::kBinUnicode:
        return read_text(4);
      case Opcode::kEmptyList:
        return push({.kind = Kind::kList});
      case Opcode::kEmptyDict:
        return push({.kind = Kind::kDict});
      case Opcode::kEmptyTuple:
        return push({.kind = Kind::kTuple});
      case Opcode::kTuple1:
        return wrap(Kind::kTuple, pop(1));
      case Opcode::kTuple2:
        return wrap(Kind::kTuple, pop(2));
      case Opcode::kTuple3:
        return wrap(Kind::kTuple, pop(3));
      case Opcode::kTuple:
        return wrap(Kind::kTuple, pop_to_mark());
      case Opcode::kBinPersId:
        return wrap(Kind::kPersistentId, pop(1));
      default:
        return not_weights(
            absl::StrFormat("the opcode 0x%02x at byte %d", static_cast<int>(code), at_ - 1));
    }
  }

  absl::Status damaged(const char* problem) const {
    return refusal(name_, ": is damaged: its pickle ", problem, " at byte ", at_,
                   ".\n  Download or copy the file again.");
  }

  absl::Status not_weights(const std::string& what) const {
    return refusal(name_, ": its pickle has ", what, ", which no state dict needs.\n  ",
                   kSaveStateDict);
  }

  absl::StatusOr<std::string_view> read(size_t size) {
    if (size > bytes_.size() - at_) {
      return damaged("is cut short");
    }
    return bytes_.substr(std::exchange(at_, at_ + size), size);
  }

  absl::StatusOr<uint64_t> read_number(size_t size) {
    ASSIGN_OR_RETURN(const std::string_view bytes, read(size));
    return little_endian(bytes);
  }

  absl::StatusOr<std::string> read_line() {
    ASSIGN_OR_RETURN(const std::string_view line, read(bytes_.find('\n', at_) - at_));
    ++at_;
    return std::string(line);
  }

  absl::Status read_integer(size_t size, bool is_signed) {
    if (size > 8) {
      return not_weights("an integer of more than 64 bits");
    }
    ASSIGN_OR_RETURN(uint64_t bits, read_number(size));
    if (is_signed && size > 0 && size < 8 && (bits >> (8 * size - 1)) != 0) {
      bits |= ~uint64_t{0} << (8 * size);
    }
    return push({.kind = Kind::kInteger, .integer = static_cast<int64_t>(bits)});
  }

  absl::Status read_text(size_t length_size) {
    ASSIGN_OR_RETURN(const uint64_t length, read_number(length_size));
    ASSIGN_OR_RETURN(const std::string_view text, read(length));
    if (length > kLongestText) {
      return not_weights(absl::StrCat("a text of more than ", kLongestText, " bytes"));
    }
    return push({.kind = Kind::kText, .text = std::string(text)});
  }

  absl::Status read_global() {
    ASSIGN_OR_RETURN(const std::string module, read_line());
    ASSIGN_OR_RETURN(const std::string member, read_line());
    return push_global(module + "." + member);
  }

  absl::Status global_from_stack() {
    ASSIGN_OR_RETURN(const Indices parts, pop(2));
    return push_global(object(parts[0]).text + "." + object(parts[1]).text);
  }

  absl::Status push_global(const std::string& global) {
    if (global != kOrderedDict && !is_known_(global)) {
      return refusal(name_, ": its pickle asks for ", excerpt(global), ", but Lockstep reads only ",
                     "plain tensors, and runs no code from a file.\n  ", kSaveStateDict);
    }
    return push({.kind = Kind::kGlobal, .text = global});
  }

  absl::Status reduce() {
    ASSIGN_OR_RETURN(const Indices parts, pop(2));
    const Pickle::Object& function = object(parts[0]);
    const Pickle::Object& arguments = object(parts[1]);
    if (function.kind != Kind::kGlobal || arguments.kind != Kind::kTuple) {
      return damaged("has a call without a function or arguments");
    }
    if (function.text == kOrderedDict && arguments.items.empty()) {
      return push({.kind = Kind::kDict});
    }
    return wrap(Kind::kCall, parts);
  }

  absl::Status extend(Kind kind, const absl::StatusOr<Indices>& items) {
    RETURN_IF_ERROR(items.status());
    ASSIGN_OR_RETURN(const int32_t index, top());
    Pickle::Object& container = object(index);
    if (container.kind != kind || (kind == Kind::kDict && items->size() % 2 != 0)) {
      return damaged("adds items to something that cannot take them");
    }
    container.items.insert(container.items.end(), items->begin(), items->end());
    return absl::OkStatus();
  }

  absl::Status remember(const absl::StatusOr<uint64_t>& key) {
    RETURN_IF_ERROR(key.status());
    ASSIGN_OR_RETURN(memo_[*key], top());
    return absl::OkStatus();
  }

  absl::Status recall(const absl::StatusOr<uint64_t>& key) {
    RETURN_IF_ERROR(key.status());
    const auto found = memo_.find(*key);
    if (found == memo_.end()) {
      return damaged("refers to an object that it never made");
    }
    stack_.push_back(found->second);
    return absl::OkStatus();
  }

  Pickle::Object& object(int32_t index) { return pickle_.objects[index]; }

  absl::Status push(Pickle::Object value) {
    stack_.push_back(static_cast<int32_t>(pickle_.objects.size()));
    pickle_.objects.push_back(std::move(value));
    return absl::OkStatus();
  }

  absl::Status wrap(Kind kind, const absl::StatusOr<Indices>& items) {
    return items.ok() ? push({.kind = kind, .items = *items}) : items.status();
  }

  absl::Status check_depth(size_t count) const {
    const size_t floor = marks_.empty() ? 0 : marks_.back();
    return stack_.size() - floor < count ? damaged("lacks an operand") : absl::OkStatus();
  }

  absl::StatusOr<int32_t> top() const {
    RETURN_IF_ERROR(check_depth(1));
    return stack_.back();
  }

  absl::StatusOr<Indices> pop(size_t count) {
    RETURN_IF_ERROR(check_depth(count));
    Indices items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  absl::StatusOr<Indices> pop_to_mark() {
    if (marks_.empty()) {
      return damaged("lacks a mark");
    }
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  std::string_view bytes_;
  std::string name_;
  std::function<bool(const std::string&)> is_known_;
  size_t at_ = 0;
  Pickle pickle_;
  Indices stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, int32_t> memo_;
};

}  // namespace

absl::StatusOr<Pickle> parse_pickle(std::string_view bytes, const std::string& name,
                                    const std::function<bool(const std::string&)>& is_known) {
  return Machine(bytes, name, is_known).run();
}

}  // namespace lockstep
