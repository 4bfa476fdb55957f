#include "compiler/pages/svg.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace lockstep {
namespace {

constexpr double kWidth = 960;
constexpr double kMargin = 24;
constexpr double kBottomMargin = 44;

// Multiples of 1, 2 or 5 times a power of ten.
std::vector<double> ticks_of(const Scale& scale) {
  const double rough = (scale.high - scale.low) / 8;
  if (!scale.has_ticks || !std::isnormal(rough)) {
    return {};
  }
  double step = std::pow(10, std::floor(std::log10(rough)));
  for (const double factor : {2.0, 2.5, 2.0}) {
    step *= step < rough ? factor : 1;
  }
  std::vector<double> ticks;
  for (auto index = static_cast<int64_t>(std::ceil(scale.low / step));
       static_cast<double>(index) * step <= scale.high; ++index) {
    ticks.push_back(static_cast<double>(index) * step);
  }
  return ticks;
}

}  // namespace

std::string escape_html(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

Chart::Chart(Scale x, Scale y, double height, double left_margin)
    : x_(std::move(x)), y_(std::move(y)), height_(height), left_margin_(left_margin) {
  draw_scales();
}

Point Chart::pixel(Point point) const {
  return {
      left_margin_ + (point.x - x_.low) / (x_.high - x_.low) * (kWidth - left_margin_ - kMargin),
      kMargin + (y_.high - point.y) / (y_.high - y_.low) * height_};
}

void Chart::draw_scales() {
  for (const double tick : ticks_of(x_)) {
    line({tick, y_.low}, {tick, y_.high}, "grid");
    label({tick, y_.low}, absl::StrCat(tick), "below");
  }
  for (const double tick : ticks_of(y_)) {
    line({x_.low, tick}, {x_.high, tick}, "grid");
    label({x_.low, tick}, absl::StrCat(tick), "before");
  }
  label({(x_.low + x_.high) / 2, y_.low}, x_.title, "title");
  label({x_.low, y_.high}, y_.title, "above");
}

void Chart::box(Point first, Point second, const std::string& style, const std::string& tip) {
  const Point from = pixel(first);
  const Point to = pixel(second);
  absl::StrAppendFormat(
      &shapes_, R"(<rect x="%.2f" y="%.1f" width="%.2f" height="%.1f" class="%s">%s</rect>)",
      from.x, std::min(from.y, to.y), to.x - from.x, std::abs(to.y - from.y), style,
      tip.empty() ? "" : "<title>" + escape_html(tip) + "</title>");
}

void Chart::dot(Point centre, const std::string& style, const std::string& tip) {
  absl::StrAppendFormat(
      &shapes_, R"(<circle cx="%.1f" cy="%.1f" r="6" class="%s"><title>%s</title></circle>)",
      pixel(centre).x, pixel(centre).y, style, escape_html(tip));
}

void Chart::area(const std::vector<Point>& outline, const std::string& style) {
  add_outline("polygon", outline, style);
}

void Chart::curve(const std::vector<Point>& points, const std::string& style) {
  add_outline("polyline", points, "curve " + style);
}

void Chart::add_outline(const char* element, const std::vector<Point>& points,
                        const std::string& style) {
  absl::StrAppend(&shapes_, "<", element, " class=\"", style, "\" points=\"");
  for (const Point& point : points) {
    absl::StrAppendFormat(&shapes_, "%.1f,%.1f ", pixel(point).x, pixel(point).y);
  }
  shapes_ += "\"/>";
}

void Chart::line(Point from, Point to, const std::string& style) {
  absl::StrAppendFormat(&shapes_, R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" class="%s"/>)",
                        pixel(from).x, pixel(from).y, pixel(to).x, pixel(to).y, style);
}

void Chart::label(Point point, const std::string& text, const std::string& style) {
  absl::StrAppendFormat(&shapes_, R"(<text x="%.1f" y="%.1f" class="%s">%s</text>)", pixel(point).x,
                        pixel(point).y, style, escape_html(text));
}

void Chart::add_to_legend(const std::string& style, const std::string& text) {
  absl::StrAppend(&legend_, "<span><i class=\"", style, "\"></i>", escape_html(text), "</span>");
}

std::string Chart::html(const std::string& description) const {
  return absl::StrFormat(
             R"(<p class="legend">%s</p><svg viewBox="0 0 %.0f %.0f" role="img" aria-label="%s">%s</svg>)",
             legend_, kWidth, kMargin + height_ + kBottomMargin, escape_html(description),
             shapes_) +
         "\n";
}

}  // namespace lockstep
