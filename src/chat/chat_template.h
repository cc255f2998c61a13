// A conversation to the prompt that the model was trained on.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "text/tokenizer.h"

namespace synod {

class Checkpoint;
struct TemplateSource;

// A part of a prompt that was copied from the conversation.
struct PromptSpan {
  enum class From { message, tools, variables };

  TextRange range;
  From from = From::message;
  size_t message = 0;  // its index, when `from` is a message

  // False only for the model's own markup: a standard role's name, and the tags around reasoning
  // at the start of an assistant's content.
  bool literal = true;
};

// Tokenize it with `tokenizer.encode(prompt.text, prompt.literal)`. It has its own BOS if the model
// wants one.
struct Prompt {
  std::string text;
  std::vector<PromptSpan> spans;   // in order; the text between them is the template's own
  std::vector<TextRange> literal;  // where a special token's spelling is only text
};

// Cheap to copy, and safe to share between threads.
class ChatTemplate {
 public:
  // The model's template, or the one in `override_file` if that is not empty. Throws an Error if
  // there is none, or if it is not valid Jinja.
  static ChatTemplate load(const Checkpoint& checkpoint,
                           const std::filesystem::path& override_file = {});
  // The same from a folder of tokenizer files, which needs no weights and no config.json.
  static ChatTemplate load_folder(const std::filesystem::path& folder,
                                  const std::filesystem::path& override_file = {});

  explicit ChatTemplate(const TemplateSource& source);

  // Throws an Error that names the template and the line, if it refuses the conversation.
  Prompt render(const Conversation& conversation) const;

  // The Jinja text that renders a conversation with or without tools.
  const std::string& text(bool with_tools = false) const;
  const TemplateSource& source() const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace synod
