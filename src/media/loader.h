#pragma once

#include <memory>
#include <string_view>

#include "media/picture.h"

namespace synod::media {

// Pictures from their URLs, for one model. Clients send every picture again in each turn, so it
// keeps the recent ones, by their files' bytes. Safe to share between threads.
class Loader {
 public:
  Loader(const Sizing& sizing, Sources sources);
  ~Loader();

  // Throws an Error that gives the cause.
  std::shared_ptr<const Picture> load(Kind kind, std::string_view url) const;

 private:
  struct Recent;

  Sizing sizing_;
  Sources sources_;
  std::unique_ptr<Recent> recent_;
};

}  // namespace synod::media
