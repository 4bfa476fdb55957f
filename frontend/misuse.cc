// Errors at the line of the user's model.
#include "absl/strings/str_join.h"

#include "frontend/graph_ir.h"

namespace lockstep {
namespace {

constexpr std::array kLibraryFolders = {"include/lockstep/", "include/c++/", "include/absl/",
                                        "include/llvm", "include/mlir/"};

// The front end's own code, as built and as installed, and its libraries also copy tensors.
bool is_in_a_model(const std::source_location& line) {
  const std::string_view own_file = std::source_location::current().file_name();
  const std::string_view file = line.file_name();
  const auto is_under = [&](const char* folder) { return file.find(folder) != file.npos; };
  return !file.starts_with(own_file.substr(0, own_file.rfind('/') + 1)) &&
         std::ranges::none_of(kLibraryFolders, is_under);
}

// As the user's functions see it, such as [rows, tokens, 4, 16].
std::string shape_text(const Tensor& tensor) {
  const llvm::ArrayRef<int64_t> shape = dist::shape_of(value_of(tensor));
  std::vector<std::string> sizes;
  for (const int64_t size : shape) {
    sizes.push_back(absl::StrCat(size));
  }
  if (!dist::is_state(value_of(tensor))) {
    sizes[0] = "rows";
    sizes[1] = "tokens";
  }
  if (tensor.group_size() > 0) {
    sizes.back() = absl::StrCat(shape.back() / tensor.group_size(), ", ", tensor.group_size());
  }
  return "[" + absl::StrJoin(sizes, ", ") + "]";
}

}  // namespace

Tensor::Tensor(const Tensor& other, std::source_location line)
    : graph_(other.graph_),
      value_(other.value_),
      group_size_(other.group_size_),
      line_(is_in_a_model(line) ? line : other.line_) {}

Tensor Tensor::with(void* value, int64_t group_size) const {
  Tensor result = *this;
  result.value_ = value;
  result.group_size_ = group_size;
  return result;
}

const Tensor& first_with_line(llvm::ArrayRef<Tensor> tensors) {
  const auto* found =
      llvm::find_if(tensors, [](const Tensor& tensor) { return tensor.line().line() > 0; });
  return found != tensors.end() ? *found : tensors.front();
}

std::string place_of(const Tensor& tensor) {
  const auto module = mlir::cast<mlir::NameLoc>(tensor.graph().ir().micro_batch.getLoc());
  const std::source_location& line = tensor.line();
  return absl::StrCat(line.line() > 0 ? absl::StrCat(line.file_name(), ":", line.line(), ": ") : "",
                      "in ", module.getName().str());
}

Tensor misuse(const char* function, llvm::ArrayRef<Tensor> operands, const std::string& reason) {
  const Tensor& first = first_with_line(operands);
  first.graph().ir().misuse.Update(
      refusal(place_of(first), ": ", function, " of ",
              absl::StrJoin(llvm::map_to_vector(operands, shape_text), " and "), " ", reason));
  return operands.front();
}

}  // namespace lockstep
