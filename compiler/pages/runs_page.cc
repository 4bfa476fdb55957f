#include "compiler/pages/runs_page.h"

#include <cmath>

#include "absl/strings/str_format.h"

#include "compiler/pages/page.h"
#include "compiler/pages/svg.h"

namespace lockstep {
namespace {

using Curve = std::vector<Point>;

// Of the run's losses, less those of `base` if there is one.
Curve curve_of(const FinishedRun& run, const FinishedRun* base) {
  Curve curve;
  for (const auto& [step, line] : run.metrics) {
    const double value = run.loss_at(step) - (base != nullptr ? base->loss_at(step) : 0);
    if (std::isfinite(value)) {
      curve.push_back({static_cast<double>(step), value});
    }
  }
  return curve;
}

Scale scale_for(const std::vector<Curve>& curves, double Point::* axis, const std::string& title) {
  Scale scale = {INFINITY, -INFINITY, title};
  for (const Curve& curve : curves) {
    for (const Point& point : curve) {
      scale.low = std::min(scale.low, point.*axis);
      scale.high = std::max(scale.high, point.*axis);
    }
  }
  if (scale.low > scale.high) {
    return {.title = title};
  }
  return scale.low < scale.high ? scale : Scale{scale.low - 1, scale.high + 1, title};
}

std::string chart_of(std::span<const FinishedRun> runs, const FinishedRun* base,
                     const std::string& title) {
  const size_t first = base != nullptr ? 1 : 0;
  std::vector<Curve> curves;
  for (const FinishedRun& run : runs.subspan(first)) {
    curves.push_back(curve_of(run, base));
  }
  Chart chart(scale_for(curves, &Point::x, "step"), scale_for(curves, &Point::y, title),
              base != nullptr ? 160 : 300, 80);
  // Equal curves lie on each other, and show through each other's gaps.
  constexpr std::array kStrokes = {"", " dashed", " dotted"};
  for (size_t index = first; index < runs.size(); ++index) {
    const Curve& curve = curves[index - first];
    chart.curve(curve, colour(index) + kStrokes[index % kStrokes.size()]);
    if (curve.size() == 1) {
      chart.dot(curve.front(), colour(index), runs[index].label);
    }
    chart.add_to_legend(colour(index), runs[index].label);
  }
  return chart.html(title);
}

std::string speeds_of(std::span<const FinishedRun> runs) {
  std::vector<std::vector<std::string>> rows = {{"", "Run", "Tokens/s", "Seconds in all", ""}};
  for (const FinishedRun& run : runs) {
    const auto text = [&](const char* key, int decimals) {
      const double value = number_in(run.summary, key);
      return std::isfinite(value) ? absl::StrFormat("%.*f", decimals, value) : "not logged";
    };
    rows.push_back(
        {"", run.label, text("effective_tokens_per_second", 0), text("train_runtime", 2), ""});
  }
  return html_table(rows);
}

}  // namespace

std::string runs_page(std::span<const FinishedRun> runs, const std::string& verdict) {
  return html_page("Runs compared",
                   absl::StrCat("<pre>", escape_html(verdict), "</pre>\n<h2>Loss</h2>\n",
                                chart_of(runs, nullptr, "loss"), "<h2>Difference from ",
                                escape_html(runs.front().label), "</h2>\n",
                                chart_of(runs, &runs.front(), "difference"), "<h2>Speed</h2>\n",
                                speeds_of(runs)));
}

}  // namespace lockstep
