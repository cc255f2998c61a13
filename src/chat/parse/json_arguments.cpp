// Arguments that the model writes as one JSON object. They pass through as they are spelled.
#include "chat/parse/arguments_reader.h"
#include "chat/parse/json_scanner.h"

namespace synod {
namespace {

class JsonArguments : public ArgumentsReader {
 public:
  explicit JsonArguments(const CallMarkers& markers) : markers_(markers) {}

  Result read(ReplyInput& input, std::string& json) override {
    if (!started_) {
      input.take_space();
      if (input.undecided({markers_.call_close})) return Result::needs_more;
      if (!input.next({markers_.call_close}).empty()) {
        input.take(markers_.call_close.size());
        json += '{';
        return Result::done;
      }
      if (!input.rest().starts_with('{')) return Result::damaged;
      started_ = true;
    }
    // Only the JSON says where it ends: a marker inside one of its strings is data.
    while (!whole()) {
      if (input.rest().empty()) return Result::needs_more;
      if (!scanner_.push(input.take(1).front(), json)) return Result::damaged;
      if (whole()) json.pop_back();
    }
    const std::string_view end =
        input.take_until({markers_.call_close, markers_.call_open, markers_.section_close}).marker;
    if (end == markers_.call_close) input.take(end.size());
    return end.empty() ? Result::needs_more : Result::done;
  }

  bool whole() const override { return scanner_.whole(); }

 private:
  const CallMarkers& markers_;
  JsonScanner scanner_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<ArgumentsReader> read_json_arguments(const CallMarkers& markers) {
  return std::make_unique<JsonArguments>(markers);
}

}  // namespace synod
