#pragma once

#include <map>
#include <string>

#include "engine/prefix_pool.h"

namespace synod {

// llama-server's slots. Here one owns no pages: it stands for the conversation that last ended in
// it, wherever the prefix cache has that.
class Slots {
 public:
  explicit Slots(PrefixPool& pool) : pool_(pool) {}

  void assign(int slot, cache::Symbols symbols) {
    symbols_[slot].assign(symbols.begin(), symbols.end());
  }

  // Throws an Error for a file that cannot be written or used.
  SlotReport act(SlotAction action, int slot, const std::string& path);

 private:
  PrefixPool& pool_;
  std::map<int, std::vector<cache::Symbol>> symbols_;
};

}  // namespace synod
