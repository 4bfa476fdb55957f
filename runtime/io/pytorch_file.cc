#include "runtime/io/pytorch_file.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"

#include "runtime/io/descriptor.h"
#include "runtime/io/json.h"
#include "runtime/io/pickle.h"
#include "runtime/io/safetensors_header.h"
#include "runtime/io/zip_archive.h"

namespace lockstep {
namespace {

using Kind = Pickle::Kind;
using Object = Pickle::Object;
using Sizes = std::vector<int64_t>;

constexpr char kRebuildTensor[] = "torch._utils._rebuild_tensor_v2";
constexpr char kRebuildParameter[] = "torch._utils._rebuild_parameter";
constexpr int64_t kLargestPickle = 100'000'000;
constexpr size_t kMostDimensions = 64;

struct StorageType {
  const char* name;
  int64_t element_bytes;
};

const StorageType* storage_type(const std::string& global) {
  static const std::map<std::string, StorageType> kTypes = {
      {"torch.FloatStorage", {"F32", 4}},     {"torch.HalfStorage", {"F16", 2}},
      {"torch.BFloat16Storage", {"BF16", 2}}, {"torch.DoubleStorage", {"F64", 8}},
      {"torch.LongStorage", {"I64", 8}},      {"torch.IntStorage", {"I32", 4}},
      {"torch.ShortStorage", {"I16", 2}},     {"torch.CharStorage", {"I8", 1}},
      {"torch.ByteStorage", {"U8", 1}},       {"torch.BoolStorage", {"BOOL", 1}}};
  const auto found = kTypes.find(global);
  return found == kTypes.end() ? nullptr : &found->second;
}

bool is_known_global(const std::string& global) {
  return global == kRebuildTensor || global == kRebuildParameter || storage_type(global) != nullptr;
}

// A tensor as the pickle gives it. Offset and strides count elements.
struct View {
  const StorageType* type = nullptr;
  std::string storage;
  int64_t offset = 0;
  Sizes shape;
  Sizes strides;
};

// Null unless `object` is a call of `function` with `count` arguments.
const Object* arguments_of(const Pickle& pickle, const Object& object, const char* function,
                           size_t count) {
  const bool matches = object.kind == Kind::kCall && pickle.item(object, 0).text == function &&
                       pickle.item(object, 1).items.size() == count;
  return matches ? &pickle.item(object, 1) : nullptr;
}

bool is_size(const Object& object) { return object.kind == Kind::kInteger && object.integer >= 0; }

std::optional<Sizes> as_sizes(const Pickle& pickle, const Object& tuple) {
  if (tuple.kind != Kind::kTuple || tuple.items.size() > kMostDimensions) {
    return std::nullopt;
  }
  Sizes sizes;
  for (const int32_t item : tuple.items) {
    if (!is_size(pickle.objects[item])) {
      return std::nullopt;
    }
    sizes.push_back(pickle.objects[item].integer);
  }
  return sizes;
}

// A parameter is _rebuild_parameter(tensor, requires_grad, hooks), and a tensor is
// _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks). A seventh argument
// would say that its values are to be negated or conjugated. A storage is the persistent id
// ("storage", type, key, device, elements).
std::optional<View> as_view(const Pickle& pickle, const Object& value) {
  const Object* parameter = arguments_of(pickle, value, kRebuildParameter, 3);
  const Object* tensor = arguments_of(
      pickle, parameter != nullptr ? pickle.item(*parameter, 0) : value, kRebuildTensor, 6);
  if (tensor == nullptr || pickle.item(*tensor, 0).kind != Kind::kPersistentId) {
    return std::nullopt;
  }
  const Object& id = pickle.item(pickle.item(*tensor, 0), 0);
  if (id.kind != Kind::kTuple || id.items.size() != 5 || pickle.item(id, 0).text != "storage") {
    return std::nullopt;
  }
  const StorageType* type = storage_type(pickle.item(id, 1).text);
  const Object& offset = pickle.item(*tensor, 1);
  const std::optional<Sizes> shape = as_sizes(pickle, pickle.item(*tensor, 2));
  const std::optional<Sizes> strides = as_sizes(pickle, pickle.item(*tensor, 3));
  if (type == nullptr || !is_size(offset) || !shape || !strides ||
      shape->size() != strides->size()) {
    return std::nullopt;
  }
  return View{type, pickle.item(id, 2).text, offset.integer, *shape, *strides};
}

// The view's size must be known not to overflow. A dimension of one element may have any stride.
bool is_contiguous(const View& view) {
  int64_t expected = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.shape[axis] > 1 && view.strides[axis] != expected) {
      return false;
    }
    expected *= view.shape[axis];
  }
  return true;
}

absl::StatusOr<WeightReader::Tensor> place_view(const std::string& name, const View& view,
                                                const ByteRange& storage,
                                                const std::filesystem::path& path) {
  const int64_t width = view.type->element_bytes;
  const std::optional<int64_t> bytes = tensor_bytes(view.shape, width);
  WeightReader::Tensor tensor = {view.type->name, view.shape, path, storage.offset};
  if (bytes == 0) {
    return tensor;
  }
  if (bytes && !is_contiguous(view)) {
    return refusal(path.string(), ": tensor ", excerpt(name), " is not contiguous: it has shape [",
                   absl::StrJoin(view.shape, ", "), "] and strides [",
                   absl::StrJoin(view.strides, ", "),
                   "].\n  Call contiguous() on it in PyTorch, and save the weights again.");
  }
  if (!bytes || *bytes > storage.size || view.offset > (storage.size - *bytes) / width) {
    return refusal(path.string(), ": tensor ", excerpt(name), " of shape [",
                   absl::StrJoin(view.shape, ", "), "] at element ", view.offset,
                   " does not fit its storage of ", storage.size,
                   " bytes.\n  Download or copy the file again.");
  }
  tensor.offset += view.offset * width;
  return tensor;
}

absl::Status check_is_zip(const InputFile& file, const std::string& name) {
  ASSIGN_OR_RETURN(const std::string start, read_start_of_weights(file, name));
  if (start.starts_with("PK")) {
    return absl::OkStatus();
  }
  if (start.starts_with('\x80')) {
    return refusal(name, ": is a bare pickle, as PyTorch wrote before version 1.6.\n  Load it in ",
                   "a newer PyTorch, and save it again with torch.save() or as safetensors.");
  }
  return refusal(name, ": is not a PyTorch checkpoint: its ", file.size(), " bytes do not start ",
                 "as a zip file does.\n  Download or copy the file again.");
}

// The one folder of the archive, with its slash. It is named after the file as it was first saved.
absl::StatusOr<std::string> find_folder(const ZipArchive& archive, const std::string& name) {
  for (const auto& [entry_name, entry] : archive.entries()) {
    std::string folder = entry_name.substr(0, entry_name.find('/') + 1);
    if (entry_name == folder + "data.pkl") {
      return folder;
    }
  }
  return refusal(name, ": is a zip file without a data.pkl, so torch.save() did not write it.\n",
                 "  If the weights are inside it, unpack it.");
}

absl::Status check_byte_order(const ZipArchive& archive, const std::string& folder,
                              const std::string& name) {
  const std::string entry_name = folder + "byteorder";
  if (!archive.entries().contains(entry_name)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string order, archive.read(entry_name, 16));
  return order == "little" ? absl::OkStatus()
                           : refusal(name, ": has the byte order ", excerpt(order),
                                     ".\n  Load it in PyTorch on this machine, and save it again.");
}

absl::Status not_a_state_dict(const std::string& name, const std::string& problem) {
  return refusal(name, ": is not a state dict: ", problem, ".\n  Save the weights alone, with ",
                 "torch.save(model.state_dict(), FILE) or as safetensors.");
}

}  // namespace

absl::StatusOr<std::map<std::string, WeightReader::Tensor>> read_pytorch_header(
    const std::filesystem::path& path) {
  const std::string name = path.string();
  ASSIGN_OR_RETURN(const InputFile file, InputFile::open(path));
  RETURN_IF_ERROR(check_is_zip(file, name));
  ASSIGN_OR_RETURN(const ZipArchive archive, ZipArchive::open(file, name));
  ASSIGN_OR_RETURN(const std::string folder, find_folder(archive, name));
  RETURN_IF_ERROR(check_byte_order(archive, folder, name));
  ASSIGN_OR_RETURN(const std::string bytes, archive.read(folder + "data.pkl", kLargestPickle));
  ASSIGN_OR_RETURN(const Pickle pickle, parse_pickle(bytes, name, is_known_global));
  const Object& dict = pickle.objects[pickle.root];
  if (dict.kind != Kind::kDict) {
    return not_a_state_dict(name, "it holds no dict");
  }
  std::map<std::string, WeightReader::Tensor> tensors;
  for (size_t index = 0; index < dict.items.size(); index += 2) {
    const Object& key = pickle.item(dict, index);
    if (key.kind != Kind::kText) {
      return not_a_state_dict(name, "it has a key that is not a name");
    }
    const std::optional<View> view = as_view(pickle, pickle.item(dict, index + 1));
    if (!view) {
      return not_a_state_dict(name, excerpt(key.text) + " is not a plain tensor");
    }
    ASSIGN_OR_RETURN(const ByteRange storage, archive.locate(folder + "data/" + view->storage));
    ASSIGN_OR_RETURN(tensors[key.text], place_view(key.text, *view, storage, path));
  }
  return tensors;
}

}  // namespace lockstep
