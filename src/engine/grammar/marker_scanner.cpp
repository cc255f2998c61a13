#include "engine/grammar/marker_scanner.h"

namespace synod::grammar {

MarkerScanner::MarkerScanner(const Vocabulary& vocabulary, const std::vector<Marker>& markers)
    : vocabulary_(vocabulary), states_(1) {
  for (size_t i = 0; i < markers.size(); ++i) {
    if (markers[i].first.empty()) continue;
    const int gap = insert(0, markers[i].first);
    if (!markers[i].second.empty()) states_[gap].in_gap = true;
    const int end = insert(gap, markers[i].second);
    if (!states_[end].found) states_[end].found = static_cast<int>(i);
  }

  // Breadth first, each state with the state of its longest proper suffix.
  std::vector<std::pair<int, int>> queue{{0, 0}};
  for (size_t i = 0; i < queue.size(); ++i) {
    const auto [id, suffix] = queue[i];
    State& state = states_[id];
    if (!state.found) state.found = states_[suffix].found;
    for (size_t byte = 0; byte < state.next.size(); ++byte) {
      const uint16_t fallback = id == 0 ? 0 : states_[suffix].next[byte];
      if (state.next[byte] != 0) {
        queue.emplace_back(state.next[byte], fallback);
      } else {
        state.next[byte] = fallback;
      }
    }
    if (!state.in_gap) continue;
    for (const unsigned char space : kWhiteSpace) state.next[space] = static_cast<uint16_t>(id);
  }
  telling_.resize(states_.size());
}

int MarkerScanner::insert(int state, std::string_view text) {
  for (const unsigned char byte : text) {
    if (states_[state].next[byte] == 0) {
      states_[state].next[byte] = static_cast<uint16_t>(states_.size());
      states_.emplace_back();
    }
    state = states_[state].next[byte];
  }
  return state;
}

std::optional<int> MarkerScanner::step(int& state, char byte) const {
  state = states_[state].next[static_cast<uint8_t>(byte)];
  const std::optional<int> found = states_[state].found;
  if (found) state = 0;
  return found;
}

bool MarkerScanner::tells(int state, std::string_view text) const {
  int afresh = 0;
  for (const char byte : text) {
    if (step(state, byte)) return true;
    step(afresh, byte);
  }
  return !text.empty() && state != afresh && !states_[state].in_gap;
}

const std::vector<Token>& MarkerScanner::telling_tokens(int state) const {
  const std::lock_guard lock(mutex_);
  std::optional<std::vector<Token>>& tokens = telling_[state];
  if (!tokens) {
    tokens.emplace();
    for (Token token = 0; token < vocabulary_.size(); ++token) {
      if (tells(state, vocabulary_.bytes(token))) tokens->push_back(token);
    }
  }
  return *tokens;
}

}  // namespace synod::grammar
