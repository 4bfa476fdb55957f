#include "runtime/data/marked_text.h"

#include <algorithm>
#include <span>

namespace lockstep {
namespace {

size_t common_run(std::span<const int32_t> first, std::span<const int32_t> second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

// Each comes once, even if the text spells it. Returns how many were put in front.
size_t add_special_tokens(const MarkedText& text, const SpecialTokens& special, TokenIds& ids) {
  if (text.closes) {
    TokenIds closing = special.after_prompt;
    if (closing.empty() || closing.back() != special.end_of_sequence) {
      closing.push_back(special.end_of_sequence);
    }
    const auto ends_with = [&](std::span<const int32_t> end) {
      return ids.size() >= end.size() && std::ranges::equal(std::span(ids).last(end.size()), end);
    };
    if (!ends_with(closing)) {
      ids.resize(ids.size() - (ends_with(std::span(closing).last(1)) ? 1 : 0));
      append(ids, closing);
    }
  }
  const TokenIds& opening = special.before_prompt;
  if (!text.opens || common_run(ids, opening) == opening.size()) {
    return 0;
  }
  ids.insert(ids.begin(), opening.begin(), opening.end());
  return opening.size();
}

absl::StatusOr<TokenIds> encode_whole(const MarkedText& text, const Tokenizer& tokenizer,
                                      const SpecialTokens& special) {
  ASSIGN_OR_RETURN(TokenIds ids, tokenizer.encode(text.text));
  add_special_tokens(text, special, ids);
  return ids;
}

// Finds places of a text among its tokens, by encoding the text up to there. No token reaches
// across a marker, so it is enough to start at the last one, and the work is linear in the turns.
class TokenFinder {
 public:
  struct Place {
    size_t tokens_before = 0;
    bool splits_a_token = false;
  };

  TokenFinder(std::string_view text, const TokenIds& ids, const Tokenizer& tokenizer)
      : text_(text), ids_(ids), tokenizer_(tokenizer) {
    size_t offset = 0;
    for (size_t index = 0; index < ids.size(); ++index) {
      const auto marker = tokenizer.markers().find(ids[index]);
      if (marker == tokenizer.markers().end()) {
        continue;
      }
      const size_t start = text.find(marker->second, offset);
      if (start == std::string_view::npos) {  // A normalizer made it.
        break;
      }
      offset = start + marker->second.size();
      anchors_.push_back({.token = index, .start = start, .end = offset});
    }
  }

  absl::StatusOr<Place> find(size_t offset) const {
    if (offset == 0 || offset == text_.size()) {
      return Place{.tokens_before = offset == 0 ? 0 : ids_.size()};
    }
    const auto after = std::ranges::upper_bound(anchors_, offset, {}, &Anchor::end);
    if (after != anchors_.begin()) {
      ASSIGN_OR_RETURN(const Place place, find_from(*(after - 1), offset));
      // A mismatch might also mean that the marker's spelling was found in the wrong place.
      if (!place.splits_a_token) {
        return place;
      }
    }
    return find_from({}, offset);
  }

 private:
  struct Anchor {
    size_t token = 0;
    size_t start = 0;
    size_t end = 0;
  };

  absl::StatusOr<Place> find_from(const Anchor& anchor, size_t offset) const {
    ASSIGN_OR_RETURN(const TokenIds part,
                     tokenizer_.encode(text_.substr(anchor.start, offset - anchor.start)));
    const size_t common = common_run(part, std::span(ids_).subspan(anchor.token));
    return Place{.tokens_before = anchor.token + common, .splits_a_token = common < part.size()};
  }

  std::string_view text_;
  const TokenIds& ids_;
  const Tokenizer& tokenizer_;
  std::vector<Anchor> anchors_;
};

absl::StatusOr<Example> encode_piece(const MarkedText& text, const Tokenizer& tokenizer,
                                     const SpecialTokens& special) {
  ASSIGN_OR_RETURN(const TokenIds body, tokenizer.encode(text.text));
  const TokenFinder finder(text.text, body, tokenizer);
  Example example = {.ids = body};
  const size_t added = add_special_tokens(text, special, example.ids);
  const TokenIds& ids = example.ids;
  example.labels.assign(ids.size(), kNoLabel);
  for (const MarkedText::Span& reply : text.replies) {
    ASSIGN_OR_RETURN(const auto first, finder.find(reply.start));
    ASSIGN_OR_RETURN(const auto last, finder.find(reply.end));
    const size_t end =
        reply.end == text.text.size()
            ? ids.size()
            : std::min(added + last.tokens_before + (last.splits_a_token ? 1 : 0), ids.size());
    for (size_t index = added + first.tokens_before; index < end; ++index) {
      example.labels[index] = ids[index];
    }
    // The text goes on with markup, but the model has to learn to stop.
    if (text.closes && end > 0 && end < ids.size() && ids[end - 1] != special.end_of_sequence) {
      example.labels[end] = special.end_of_sequence;
    }
  }
  return example;
}

}  // namespace

void MarkedText::add(std::string_view more, bool is_reply) {
  if (is_reply && !more.empty()) {
    replies.push_back({.start = text.size(), .end = text.size() + more.size()});
  }
  text += more;
}

absl::StatusOr<Example> encode_example(const Passage& passage, const Tokenizer& tokenizer,
                                       const SpecialTokens& special) {
  Example example;
  for (const MarkedText& text : passage.pieces) {
    ASSIGN_OR_RETURN(const Example piece, encode_piece(text, tokenizer, special));
    append(example.ids, piece.ids);
    append(example.labels, piece.labels);
  }
  return example;
}

absl::StatusOr<PreferencePair> encode_pair(const Passage& passage, const Tokenizer& tokenizer,
                                           const SpecialTokens& special) {
  PreferencePair pair;
  ASSIGN_OR_RETURN(pair.chosen, encode_whole(passage.chosen, tokenizer, special));
  ASSIGN_OR_RETURN(pair.rejected, encode_whole(passage.rejected, tokenizer, special));
  if (pair.chosen.empty() || pair.rejected.empty()) {
    return pair;
  }
  size_t shared = std::min(
      {common_run(pair.chosen, pair.rejected), pair.chosen.size() - 1, pair.rejected.size() - 1});
  for (const MarkedText& piece : passage.pieces) {
    ASSIGN_OR_RETURN(const TokenIds ids, encode_whole(piece, tokenizer, special));
    if (&piece != &passage.pieces.back()) {
      append(pair.prompt, ids);
    } else if (passage.has_prompt) {
      shared = std::min(shared, common_run(ids, pair.chosen));
    }
  }
  const auto length = static_cast<ptrdiff_t>(shared);
  pair.prompt.insert(pair.prompt.end(), pair.chosen.begin(), pair.chosen.begin() + length);
  pair.chosen.erase(pair.chosen.begin(), pair.chosen.begin() + length);
  pair.rejected.erase(pair.rejected.begin(), pair.rejected.begin() + length);
  return pair;
}

}  // namespace lockstep
