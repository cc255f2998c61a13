#pragma once

#include <string_view>

namespace synod {

// What a machine can do at best. The defaults are those of a workstation with eight channels of
// DDR5 and a consumer card on PCIe 4.
struct Speeds {
  double ram = 200e9;  // bytes a second
  double link = 25e9;
  double vram = 900e9;
  double cpu = 2e12;  // multiply-adds a second
  double gpu = 80e12;

  // Takes those that `text` names: "ram=400,link=50" in GB/s, and cpu and gpu in T multiply-adds a
  // second. Throws a UsageError that says what was expected.
  Speeds changed_by(std::string_view text) const;
};

}  // namespace synod
