#include "dialects/sharding/factor_rule.h"

#include <map>

#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/BuiltinTypes.h"

namespace lockstep::dist {

mlir::Value tensor_at(mlir::Operation* op, size_t index) {
  const size_t operands = op->getNumOperands();
  return index < operands ? op->getOperand(index) : op->getResult(index - operands);
}

bool is_ragged(mlir::Type tensor_type, size_t dimension) {
  return dimension == 1 && mlir::cast<mlir::RankedTensorType>(tensor_type).getEncoding();
}

llvm::ArrayRef<int64_t> shape_of(mlir::Value value) {
  return mlir::cast<mlir::RankedTensorType>(value.getType()).getShape();
}

FactorRule::FactorRule(mlir::Operation* op, llvm::StringRef notation) {
  const auto [operands, results] = notation.split("->");
  llvm::SmallVector<llvm::StringRef> texts;
  if (op->getNumOperands() > 0) {
    operands.split(texts, ',');
  }
  results.split(texts, ',');
  for (const auto [index, text] : llvm::enumerate(texts)) {
    parse_tensor(text, shape_of(tensor_at(op, index)));
    if (tensors_.back().size() > 1 && is_ragged(tensor_at(op, index).getType(), 1)) {
      for (const int factor : tensors_.back()[1]) {
        factors_[factor].is_uneven = true;
      }
    }
  }
}

FactorRule FactorRule::elementwise(mlir::Operation* op) {
  const llvm::StringRef letters =
      llvm::StringRef("abcdefgh").take_front(shape_of(op->getResult(0)).size());
  const auto list = [&](mlir::ValueRange values) {
    const auto spell = [&](mlir::Value value) { return shape_of(value).empty() ? "" : letters; };
    return llvm::join(llvm::map_range(values, spell), ",");
  };
  return {op, list(op->getOperands()) + "->" + list(op->getResults())};
}

void FactorRule::parse_tensor(llvm::StringRef text, llvm::ArrayRef<int64_t> shape) {
  TensorFactors& tensor = tensors_.emplace_back();
  std::string& size_letters = size_letters_.emplace_back();
  while (!text.empty()) {
    // verify() reports a rank that is too low.
    const int64_t size = tensor.size() < shape.size() ? shape[tensor.size()] : 1;
    DimensionFactors& dimension = tensor.emplace_back();
    llvm::StringRef letters = text.take_front();
    size_letters.push_back(text.front() == '(' ? '_' : text.front());
    if (text.consume_front("(")) {
      std::tie(letters, text) = text.split(')');
    } else {
      text = text.drop_front();
    }
    for (const char letter : llvm::make_filter_range(letters, llvm::isLower)) {
      dimension.push_back(find_or_add(letter, size));
    }
  }
}

int FactorRule::find_or_add(char letter, int64_t size) {
  const auto* found = std::ranges::find(factors_, letter, &Factor::letter);
  const auto index = static_cast<int>(found - factors_.begin());
  if (found == factors_.end()) {
    factors_.push_back({letter, size});
  }
  return index;
}

FactorRule& FactorRule::size(char letter, int64_t size) {
  factors_[find_or_add(letter, size)].size = size;
  return *this;
}

FactorRule& FactorRule::grains(char letter, std::optional<uint64_t> grains) {
  factors_[find_or_add(letter, 1)].is_grained = true;
  return grains ? size(letter, static_cast<int64_t>(*grains)) : *this;
}

FactorRule& FactorRule::sum(llvm::StringRef letters, Sum sum) {
  for (const char letter : letters) {
    factors_[find_or_add(letter, 1)].sum = sum;
  }
  return *this;
}

FactorRule& FactorRule::indexed(char letter) {
  factors_[find_or_add(letter, 1)].is_indexed = true;
  return *this;
}

FactorRule& FactorRule::without_padding() {
  for (Factor& factor : factors_) {
    factor.keeps_zeros = false;
  }
  return *this;
}

FactorRule& FactorRule::blocks(llvm::StringRef letters) {
  const int factor = find_or_add('b', 1);
  factors_[factor].special = Special::kBlocks;
  for (auto [tensor, sizes] : llvm::zip(tensors_, size_letters_)) {
    if (sizes.size() > 1 && letters.contains(sizes[1])) {
      tensor[1].insert(tensor[1].begin(), factor);
    }
  }
  return *this;
}

FactorRule& FactorRule::takes_context(llvm::StringRef letters) {
  for (const char letter : letters) {
    factors_[find_or_add(letter, 1)].takes_context = true;
  }
  return *this;
}

FactorRule& FactorRule::travels(char letter) {
  factors_[find_or_add(letter, 1)].special = Special::kTravel;
  return size(letter, 1);
}

FactorRule& FactorRule::uneven() {
  for (Factor& factor : factors_) {
    factor.is_uneven = true;
  }
  return *this;
}

bool FactorRule::is_named_whole(size_t tensor, size_t dimension) const {
  return llvm::isUpper(size_letters_[tensor][dimension]);
}

mlir::LogicalResult FactorRule::verify(mlir::Operation* op) const {
  const auto name_of = [&](size_t index) {
    const size_t operands = op->getNumOperands();
    return index < operands ? "operand " + std::to_string(index)
                            : "result " + std::to_string(index - operands);
  };
  std::map<char, std::pair<size_t, int64_t>> first_seen;
  for (const auto [index, letters] : llvm::enumerate(size_letters_)) {
    const llvm::ArrayRef<int64_t> shape = shape_of(tensor_at(op, index));
    if (shape.size() != letters.size()) {
      return op->emitOpError() << "needs " << letters.size() << " dimensions in " << name_of(index)
                               << ", which has " << shape.size();
    }
    for (const auto [dimension, letter] : llvm::enumerate(letters)) {
      const int64_t size = shape[dimension];
      const auto [first, expected] = first_seen.try_emplace(letter, index, size).first->second;
      if (letter != '_' && size != expected) {
        return op->emitOpError() << "has size " << size << " in dimension " << dimension << " of "
                                 << name_of(index) << ", but " << name_of(first) << " needs "
                                 << expected;
      }
      // Grains of experts count those of all peers, which a rank's shape does not.
      const llvm::ArrayRef<int> own = tensors_[index][dimension];
      const bool travels = !own.empty() && factors_[own.back()].special == Special::kTravel;
      for (const int factor : own.take_front(travels ? 0 : 1)) {
        if (factors_[factor].size < 1 || size % factors_[factor].size != 0) {
          return op->emitOpError()
                 << "cannot cut dimension " << dimension << " of " << name_of(index) << ", of size "
                 << size << ", into " << factors_[factor].size << " equal parts";
        }
      }
    }
  }
  return mlir::success();
}

}  // namespace lockstep::dist
