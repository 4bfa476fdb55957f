// The textual form of axes and shardings.
#include "dialects/sharding/dialect.h"

namespace lockstep::dist {
namespace {

using Delimiter = mlir::AsmParser::Delimiter;

mlir::ParseResult parse_axes(mlir::AsmParser& parser, AxisList& axes) {
  return parser.parseCommaSeparatedList(Delimiter::Braces, [&]() -> mlir::ParseResult {
    const llvm::SMLoc start = parser.getCurrentLocation();
    llvm::StringRef name;
    Axis axis;
    if (parser.parseKeyword(&name) || parser.parseColon() || parser.parseInteger(axis.size) ||
        (succeeded(parser.parseOptionalKeyword("by")) && parser.parseInteger(axis.stride))) {
      return mlir::failure();
    }
    if (axis.size < 2 || axis.stride < 1) {
      return parser.emitError(start, "an axis needs at least 2 ranks and a positive stride");
    }
    axis.name = parser.getBuilder().getStringAttr(name);
    axes = concatenate(axes, {axis});
    return mlir::success();
  });
}

void print_axes(mlir::AsmPrinter& printer, const AxisList& axes) {
  printer << "{";
  llvm::interleaveComma(axes, printer, [&](const Axis& axis) {
    printer << axis.name.getValue() << ":" << axis.size;
    if (axis.stride != 1) {
      printer << " by " << axis.stride;
    }
  });
  printer << "}";
}

mlir::ParseResult parse_dimension(mlir::AsmParser& parser, DimensionSharding& dimension) {
  if (succeeded(parser.parseOptionalQuestion())) {
    dimension.is_open = true;
    return mlir::success();
  }
  std::string cause;
  if (parse_axes(parser, dimension.axes) ||
      (succeeded(parser.parseOptionalKeyword("from")) && parser.parseString(&cause))) {
    return mlir::failure();
  }
  dimension.cause = cause.empty() ? nullptr : parser.getBuilder().getStringAttr(cause);
  return mlir::success();
}

void print_dimension(mlir::AsmPrinter& printer, const DimensionSharding& dimension) {
  if (dimension.is_open) {
    printer << "?";
    return;
  }
  print_axes(printer, dimension.axes);
  if (dimension.cause) {
    printer << " from ";
    printer.printString(dimension.cause.getValue());
  }
}

}  // namespace

mlir::Attribute AxesAttr::parse(mlir::AsmParser& odsParser, mlir::Type /*odsType*/) {
  AxisList axes;
  if (odsParser.parseLess() || parse_axes(odsParser, axes) || odsParser.parseGreater()) {
    return {};
  }
  return get(odsParser.getContext(), axes);
}

void AxesAttr::print(mlir::AsmPrinter& odsPrinter) const {
  odsPrinter << "<";
  print_axes(odsPrinter, getValue());
  odsPrinter << ">";
}

mlir::Attribute ShardingAttr::parse(mlir::AsmParser& odsParser, mlir::Type /*odsType*/) {
  const llvm::SMLoc start = odsParser.getCurrentLocation();
  Sharding sharding;
  const auto next = [&] { return parse_dimension(odsParser, sharding.dimensions.emplace_back()); };
  if (odsParser.parseLess() || odsParser.parseCommaSeparatedList(Delimiter::Square, next) ||
      (succeeded(odsParser.parseOptionalKeyword("unreduced")) &&
       parse_axes(odsParser, sharding.unreduced)) ||
      odsParser.parseGreater()) {
    return {};
  }
  return odsParser.getChecked<ShardingAttr>(start, odsParser.getContext(), sharding);
}

void ShardingAttr::print(mlir::AsmPrinter& odsPrinter) const {
  const Sharding sharding = getValue();
  odsPrinter << "<[";
  llvm::interleaveComma(sharding.dimensions, odsPrinter, [&](const DimensionSharding& dimension) {
    print_dimension(odsPrinter, dimension);
  });
  odsPrinter << "]";
  if (!sharding.unreduced.empty()) {
    odsPrinter << " unreduced ";
    print_axes(odsPrinter, sharding.unreduced);
  }
  odsPrinter << ">";
}

}  // namespace lockstep::dist
