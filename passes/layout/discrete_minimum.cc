#include "passes/layout/discrete_minimum.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace lockstep {
namespace {

using Term = DiscreteMinimum::Term;

constexpr size_t kLargestTable = size_t{1} << 20;

class Eliminator {
 public:
  Eliminator(const std::vector<int>& sizes, std::vector<Term> terms)
      : sizes_(sizes),
        terms_(std::move(terms)),
        terms_of_(sizes.size()),
        neighbours_(sizes.size()),
        values_(sizes.size()) {
    for (size_t term = 0; term < terms_.size(); ++term) {
      link(term);
    }
  }

  std::optional<std::vector<int>> run() {
    std::set<std::pair<size_t, int>> waiting;
    for (int choice = 0; choice < std::ssize(sizes_); ++choice) {
      waiting.emplace(neighbours_[choice].size(), choice);
    }
    std::vector<int> order;
    while (!waiting.empty()) {
      const int choice = order.emplace_back(waiting.extract(waiting.begin()).value().second);
      const std::vector<int> others(neighbours_[choice].begin(), neighbours_[choice].end());
      for (const int other : others) {
        waiting.erase({neighbours_[other].size(), other});
      }
      if (!eliminate(choice, others)) {
        return std::nullopt;
      }
      for (const int other : others) {
        waiting.emplace(neighbours_[other].size(), other);
      }
    }
    for (const int choice : std::views::reverse(order)) {
      settle(choice);
    }
    return values_;
  }

 private:
  void link(size_t term) {
    for (const int choice : terms_[term].choices) {
      terms_of_[choice].insert(term);
      neighbours_[choice].insert(terms_[term].choices.begin(), terms_[term].choices.end());
      neighbours_[choice].erase(choice);
    }
  }

  // Gives the choice its best value for those that its neighbours have, and returns the cost.
  double settle(int choice) {
    std::pair<double, int> best = {INFINITY, 0};
    for (int& value = values_[choice] = 0; value < sizes_[choice]; ++value) {
      double sum = 0;
      for (const size_t term : terms_of_[choice]) {
        size_t index = 0;
        for (const int member : terms_[term].choices) {
          index = index * sizes_[member] + values_[member];
        }
        sum += terms_[term].costs[index];
      }
      best = std::min(best, {sum, value});
    }
    values_[choice] = best.second;
    return best.first;
  }

  // Its terms stay with it alone, and its neighbours get one that stands for its best.
  bool eliminate(int choice, const std::vector<int>& others) {
    size_t size = 1;
    for (const int other : others) {
      size *= sizes_[other];
      if (size > kLargestTable) {
        return false;
      }
    }
    Term merged = {others, std::vector<double>(size)};
    for (size_t index = 0; index < size; ++index) {
      size_t rest = index;
      for (const int other : std::views::reverse(others)) {
        values_[other] = static_cast<int>(rest % sizes_[other]);
        rest /= sizes_[other];
      }
      merged.costs[index] = settle(choice);
    }
    for (const int other : others) {
      neighbours_[other].erase(choice);
      for (const size_t term : terms_of_[choice]) {
        terms_of_[other].erase(term);
      }
    }
    terms_.push_back(std::move(merged));
    link(terms_.size() - 1);
    return true;
  }

  const std::vector<int>& sizes_;
  std::vector<Term> terms_;
  std::vector<std::set<size_t>> terms_of_;
  std::vector<std::set<int>> neighbours_;
  std::vector<int> values_;
};

}  // namespace

int DiscreteMinimum::add_choice(std::vector<double> costs) {
  const auto choice = static_cast<int>(sizes_.size());
  sizes_.push_back(static_cast<int>(costs.size()));
  terms_.push_back({{choice}, std::move(costs)});
  return choice;
}

void DiscreteMinimum::add_cost(int first, int second, absl::FunctionRef<double(int, int)> cost) {
  Term& term = terms_.emplace_back(Term{{first, second}});
  for (int one = 0; one < sizes_[first]; ++one) {
    for (int other = 0; other < sizes_[second]; ++other) {
      term.costs.push_back(cost(one, other));
    }
  }
}

std::optional<std::vector<int>> DiscreteMinimum::solve() const {
  return Eliminator(sizes_, terms_).run();
}

}  // namespace lockstep
