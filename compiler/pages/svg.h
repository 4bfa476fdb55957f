// Charts as inline SVG. Every text that goes in is escaped.
#pragma once

#include <string>
#include <vector>

namespace lockstep {

std::string escape_html(const std::string& text);

struct Scale {
  double low = 0;
  double high = 1;
  std::string title;
  bool has_ticks = true;
};

struct Point {
  double x = 0;
  double y = 0;
};

// Positions are in the scales' units. A `style` is a CSS class, and a `tip` shows on hovering.
class Chart {
 public:
  Chart(Scale x, Scale y, double height, double left_margin = 64);

  void box(Point first, Point second, const std::string& style, const std::string& tip);
  void dot(Point centre, const std::string& style, const std::string& tip);
  void area(const std::vector<Point>& outline, const std::string& style);
  void curve(const std::vector<Point>& points, const std::string& style);
  void line(Point from, Point to, const std::string& style);
  // `style` says on which side of the point it stands, such as "before" or "after".
  void label(Point point, const std::string& text, const std::string& style);
  void add_to_legend(const std::string& style, const std::string& text);

  std::string html(const std::string& description) const;

 private:
  Point pixel(Point point) const;
  void draw_scales();
  void add_outline(const char* element, const std::vector<Point>& points, const std::string& style);

  Scale x_, y_;
  double height_;
  double left_margin_;
  std::string shapes_;
  std::string legend_;
};

}  // namespace lockstep
