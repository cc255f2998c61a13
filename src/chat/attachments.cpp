#include "chat/attachments.h"

#include <algorithm>
#include <random>

#include "base/log.h"
#include "media/watch.h"

namespace synod {
namespace {

// Moonshot's processor replaces the first with the second for each chunk, after the chunk's time.
constexpr std::string_view kVideoPlaceholder = "<|kimi_k25_video_placeholder|>";
constexpr std::string_view kVideoChunk =
    "<|media_begin|>video<|media_content|><|media_pad|><|media_end|>";

constexpr int kIndexDigits = 9;
// Up to this, pictures that overflow the context are still read, so that they are counted exactly.
constexpr size_t kCountedBytes = size_t{1} << 30;

std::string random_word() {
  std::random_device random;
  return fmt::format("qz{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

void replace_first(std::string& text, std::string_view old, std::string_view with) {
  if (const size_t at = text.find(old); at != std::string::npos) text.replace(at, old.size(), with);
}

// A stand-in's place in the old text, and where its markers end in the new one.
struct Replacement {
  TextRange old;
  size_t new_end = 0;
};

// What is left of a range of the old text, as ranges of the new.
std::vector<TextRange> remains(TextRange range, const std::vector<Replacement>& replacements) {
  std::vector<TextRange> pieces;
  auto next = std::ranges::partition_point(
      replacements, [&](const Replacement& one) { return one.old.end <= range.begin; });
  Replacement last = next == replacements.begin() ? Replacement{} : next[-1];
  while (range.begin < range.end) {
    const size_t end =
        next == replacements.end() ? range.end : std::min(range.end, next->old.begin);
    const auto moved = [&](size_t at) { return at - last.old.end + last.new_end; };
    if (range.begin < end) pieces.push_back({moved(range.begin), moved(end)});
    if (next == replacements.end()) break;
    last = *next++;
    range.begin = last.old.end;
  }
  return pieces;
}

}  // namespace

Attachments::Attachments(ChatFormat format, const Tokenizer& tokenizer, const Plan& plan)
    : format_(std::move(format)), tokenizer_(tokenizer), plan_(plan), word_(random_word()) {}

// What the template prints for a part of this type, found between two words.
std::string Attachments::printed_for(const char* type) const {
  const std::vector<ContentPart> parts = {{.text = word_}, {.type = type}, {.text = word_}};
  std::string text;
  try {
    text = format_.chat_template().render({.messages = {{.role = "user", .content = parts}}}).text;
  } catch (const Error&) {
    return "";
  }
  const size_t first = text.find(word_);
  const size_t second = text.rfind(word_);
  if (first == second) return "";
  return text.substr(first + word_.size(), second - first - word_.size());
}

std::string Attachments::markers_for(const media::Picture& picture) const {
  const bool video = !picture.chunks.front().time.empty();
  std::string markers = printed_for(video ? "video_url" : "image_url");
  replace_first(markers, "<|media_start|>", "<|media_begin|>");  // a slip in the first templates
  if (video) {
    std::string chunks;
    for (const auto& chunk : picture.chunks) chunks.append(chunk.time).append(kVideoChunk);
    replace_first(markers, kVideoPlaceholder, chunks);
  }
  if (std::ranges::count(tokenizer_.encode(markers), plan_.media_token) !=
      std::ssize(picture.chunks)) {
    throw Error("the chat template has no place for {}.", video ? "a video" : "an image");
  }
  return markers;
}

ContentPart Attachments::add(std::shared_ptr<const media::Picture> picture) {
  std::string markers = markers_for(*picture);
  tokens_ += picture->tokens(*plan_.vision);
  bytes_ += picture->bytes();
  entries_.push_back({std::move(picture), std::move(markers)});
  return {.text = fmt::format("{}{:0{}}", word_, entries_.size() - 1, kIndexDigits)};
}

void Attachments::take_from(Conversation& conversation, const media::Loader& loader) {
  std::string first_failure;
  int failures = 0;
  for (size_t m = 0; m < conversation.messages.size(); ++m) {
    auto* parts = std::get_if<std::vector<ContentPart>>(&conversation.messages[m].content);
    for (size_t p = 0; parts && p < parts->size(); ++p) {
      ContentPart& part = (*parts)[p];
      const std::optional<PictureUrl> source = picture_url(part);
      if (!source) continue;
      if (tokens_ > plan_.context && bytes_ > kCountedBytes) throw TooManyPictures(tokens_);
      try {
        if (source->url.empty()) throw Error("it has no URL.");
        part = add(loader.load(source->kind, source->url));
      } catch (const Error& error) {
        media::Watch::check();  // being stopped is no fault of the picture's
        const char* kind = source->kind == media::Kind::image ? "image" : "video";
        if (failures++ == 0) {
          first_failure =
              fmt::format("messages[{}].content[{}] ({}): {}", m, p, kind, error.what());
        }
        part = {.text = fmt::format("[{} left out: {}]\n", kind, error.what())};
      }
    }
  }
  if (failures == 0) return;
  log::warning("{} A note stands in its place{}.", first_failure,
               failures > 1 ? fmt::format(" (and {} more)", failures - 1) : "");
}

std::vector<std::shared_ptr<const media::Clip>> Attachments::place_in(Prompt& prompt) const {
  std::vector<std::shared_ptr<const media::Clip>> clips;
  if (entries_.empty()) return clips;
  Prompt result;
  std::vector<Replacement> replacements;
  size_t copied = 0;
  for (size_t at = 0; (at = prompt.text.find(word_, copied)) != std::string::npos;) {
    const std::string digits = prompt.text.substr(at + word_.size(), kIndexDigits);
    const size_t index = std::strtoul(digits.c_str(), nullptr, 10);
    if (digits.size() < kIndexDigits || index >= entries_.size()) {
      throw Error("The chat template cuts a message where it has an image.");
    }
    const Entry& entry = entries_[index];
    result.text.append(prompt.text, copied, at - copied).append(entry.markers);
    copied = at + word_.size() + kIndexDigits;
    replacements.push_back({{at, copied}, result.text.size()});
    for (const auto& chunk : entry.picture->chunks) clips.push_back(chunk.clip);
  }
  result.text.append(prompt.text, copied);
  for (const PromptSpan& span : prompt.spans) {
    for (const TextRange range : remains(span.range, replacements)) {
      result.spans.emplace_back(span).range = range;
    }
  }
  for (const TextRange range : prompt.literal) {
    std::ranges::copy(remains(range, replacements), std::back_inserter(result.literal));
  }
  prompt.text = std::move(result.text);
  prompt.spans = std::move(result.spans);
  prompt.literal = std::move(result.literal);
  return clips;
}

}  // namespace synod
