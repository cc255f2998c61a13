#include <algorithm>

#include "base/units.h"
#include "formats/gguf/gguf.h"
#include "formats/hub.h"
#include "formats/hub/remote.h"
#include "formats/hub/variants.h"
#include "formats/safetensors/safetensors.h"

namespace synod::hub {

struct Repository::State {
  std::shared_ptr<const RemoteSource> source;
  std::vector<Variant> variants;
};

Repository::Repository(std::string name, std::string commit) : state_(std::make_unique<State>()) {
  const auto ref = parse_ref(name);
  if (!ref || !ref->quant.empty()) throw Error("'{}' is not a repository's owner/name.", name);
  state_->source = std::make_shared<RemoteSource>(std::move(name), std::move(commit));
  const RemoteSource& source = *state_->source;
  state_->variants = find_variants(source);
  if (state_->variants.empty()) {
    throw ModelError(
        "{}: the repository holds neither config.json with safetensors weights, nor a GGUF model.",
        source.location());
  }
  for (Variant& variant : state_->variants) {
    for (File& file : variant.files) {
      if (source.has(file.path)) file = source.file(file.path);  // `open` reports the others
      variant.bytes += file.size;
    }
  }
  std::ranges::stable_sort(state_->variants, {}, [](const Variant& variant) {
    return std::pair(variant.container == Container::gguf, variant.bytes);
  });
}

Repository::~Repository() = default;

const std::string& Repository::name() const { return state_->source->location(); }

const std::string& Repository::commit() const { return state_->source->commit(); }

const std::vector<Variant>& Repository::variants() const { return state_->variants; }

const Variant& Repository::choose(std::string_view quant) const {
  if (const Variant* variant = match_variant(variants(), quant)) return *variant;
  std::string choices;
  for (const Variant& variant : variants()) {
    choices += fmt::format("\n  {}:{} ({})", name(), variant.name, format_bytes(variant.bytes));
  }
  throw Error("{} has {}. Name one of these; 'synod inspect {}' says which run here:{}", name(),
              quant.empty() ? "several variants" : fmt::format("no variant '{}'", quant), name(),
              choices);
}

std::shared_ptr<const Checkpoint> Repository::open(const Variant& variant) const {
  for (const File& file : variant.files) state_->source->file(file.path);  // throws if missing
  if (variant.container == Container::gguf) return gguf::open(state_->source, variant.entry);
  return safetensors::open(state_->source);
}

}  // namespace synod::hub
