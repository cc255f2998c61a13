// Chooses the file that a tokenizer is read from.
#include "text/tokenizer.h"

#include "base/error.h"
#include "formats/checkpoint.h"
#include "text/readers.h"

namespace synod {
namespace {

using Path = std::filesystem::path;
using FindFile = std::function<std::optional<Path>(std::string_view name)>;

std::unique_ptr<Tokenizer> build(const std::string& file,
                                 const std::function<TokenizerParts()>& read) {
  try {
    return make_tokenizer(read());
  } catch (const ModelError&) {
    throw;
  } catch (const Error& error) {
    throw ModelError("{}: {}", file, error.what());
  }
}

std::unique_ptr<Tokenizer> load_from_files(const std::string& location, const FindFile& find) {
  const auto settings = [&](std::string_view name) {
    const std::optional<Path> path = find(name);
    return path ? read_settings(*path) : Settings();
  };
  const FolderSettings folder{.tokenizer = settings("tokenizer_config.json"),
                              .special_tokens = settings("special_tokens_map.json"),
                              .generation = settings("generation_config.json"),
                              .model = settings("config.json")};

  // tiktoken.model holds no pattern, so it can be read only for the class whose pattern is known.
  // Where Kimi's has a tokenizer.json beside it, that is somebody's conversion.
  const std::optional<Path> tiktoken = find("tiktoken.model");
  const std::optional<Path> json = find("tokenizer.json");
  const bool kimi = folder.tokenizer.has("tokenizer_class")
                        ? folder.tokenizer.text("tokenizer_class") == "TikTokenTokenizer"
                        : !json;
  if (tiktoken && kimi) {
    return build(tiktoken->string(), [&] { return read_tiktoken_model(*tiktoken, folder); });
  }
  if (json) return build(json->string(), [&] { return read_tokenizer_json(*json, folder); });

  if (tiktoken) {
    throw ModelError(
        "{}: tokenizer_class is {}, but tiktoken.model is supported only for Kimi's "
        "TikTokenTokenizer.",
        folder.tokenizer.origin(), folder.tokenizer.show("tokenizer_class"));
  }
  if (const std::optional<Path> model = find("tokenizer.model")) {
    throw ModelError(
        "{}: this format is not supported. Put the model's tokenizer.json beside it; transformers "
        "writes one with AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER).",
        model->string());
  }
  throw ModelError("{}: has neither tokenizer.json nor tiktoken.model. Download the model's own.",
                   location);
}

}  // namespace

std::unique_ptr<Tokenizer> load_tokenizer(const Checkpoint& checkpoint) {
  if (checkpoint.container() == Container::gguf) {
    return build(checkpoint.location(),
                 [&] { return read_gguf_vocabulary(checkpoint.metadata()); });
  }
  return load_from_files(checkpoint.location(),
                         [&](std::string_view name) { return checkpoint.side_file(name); });
}

std::unique_ptr<Tokenizer> load_tokenizer(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder, ignored)) {
    throw ModelError("{}: there is no such folder.", folder.string());
  }
  return load_from_files(folder.string(), [&](std::string_view name) {
    const Path path = folder / name;
    return std::filesystem::exists(path, ignored) ? std::optional(path) : std::nullopt;
  });
}

}  // namespace synod
