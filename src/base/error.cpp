#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace synod {

void check_failed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "synod: internal error at %s:%d: expected %s. Please report this.\n", file,
               line, condition);
  std::abort();
}

}  // namespace synod
