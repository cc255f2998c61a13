// A conversation's images and videos, on their way to a prompt.
//
// Each goes through the chat format as a random word in its message's text, so it stays in its
// place however messages are joined and moved. In the prompt, the word becomes the template's
// markers. No client can know the word, and markers that a client spells out remain text.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "chat/chat_format.h"
#include "engine/plan.h"
#include "media/loader.h"

namespace synod {

// The pictures read so far overflow the context, and reading the rest would take too much memory.
struct TooManyPictures : Error {
  explicit TooManyPictures(int64_t count)
      : Error("The images and videos take over {} tokens, more than the context holds.", count),
        tokens(count) {}

  int64_t tokens;
};

struct PictureUrl {
  media::Kind kind;
  std::string_view url;  // points into the part; empty if it has none
};

// Of a part in OpenAI's shape, or in llama-server's or transformers'.
std::optional<PictureUrl> picture_url(const ContentPart& part);

class Attachments {
 public:
  // The tokenizer and the plan must outlive it.
  Attachments(ChatFormat format, const Tokenizer& tokenizer, const Plan& plan);

  // A part that stands in for it. Throws an Error if the template has no place for one.
  ContentPart add(std::shared_ptr<const media::Picture> picture);

  // Puts a stand-in for each picture. One that cannot be read becomes a note with the cause, and a
  // warning in the log. Throws TooManyPictures.
  void take_from(Conversation& conversation, const media::Loader& loader);

  // Turns the stand-ins into markers, which have one media token for each of the clips returned.
  std::vector<std::shared_ptr<const media::Clip>> place_in(Prompt& prompt) const;

 private:
  struct Entry {
    std::shared_ptr<const media::Picture> picture;
    std::string markers;
  };

  std::string markers_for(const media::Picture& picture) const;
  std::string printed_for(const char* type) const;

  ChatFormat format_;
  const Tokenizer& tokenizer_;
  const Plan& plan_;
  std::string word_;
  std::vector<Entry> entries_;
  int64_t tokens_ = 0;
  size_t bytes_ = 0;
};

}  // namespace synod
