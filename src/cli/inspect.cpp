#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/output.h"

namespace synod {
namespace {

std::string_view container_name(Container container) {
  return container == Container::gguf ? "gguf" : "safetensors";
}

std::string format_count(uint64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 999.5e9) return fmt::format("{:.2f} T", value / 1e12);
  if (value >= 999.5e6) return fmt::format("{:.1f} B", value / 1e9);
  if (value >= 1e6) return fmt::format("{:.0f} M", value / 1e6);
  return std::to_string(count);
}

Json to_json(const Checkpoint& checkpoint, const Plan& plan) {
  const Checkpoint::Totals totals = checkpoint.totals();
  Json json;
  json["model"] = checkpoint.location();
  json["container"] = container_name(checkpoint.container());
  json["files"] = totals.files;
  json["tensors"] = totals.tensors;
  json["file_bytes"] = totals.bytes;
  json["architecture"] = checkpoint.architecture();
  json["family"] = plan.architecture;
  json["layers"] = plan.layers;
  json["hidden"] = plan.hidden;
  json["vocabulary"] = plan.vocabulary;
  json["experts"] = plan.experts;
  json["experts_used"] = plan.experts_used;
  json["trained_context"] = plan.trained_context;
  json["weights"] = plan.weights;
  json["active_weights"] = plan.active_weights;
  json["bytes_by_format"] = plan.bytes_by_format;
  Json& placement = json["plan"];
  placement["device"] = plan.device;
  placement["threads"] = plan.threads;
  placement["context"] = plan.context;
  placement["step_rows"] = plan.step_rows;
  placement["dense_as_q8_0"] = plan.dense_as_q8_0;
  placement["expert_bytes"] = plan.expert_bytes;
  placement["dense_bytes"] = plan.dense_bytes;
  placement["bytes_per_token"] = plan.bytes_per_token;
  placement["cache_bytes_per_token"] = plan.cache_bytes_per_token;
  placement["workspace_bytes"] = plan.workspace_bytes;
  placement["memory_bytes"] = plan.memory_bytes();
  placement["ram"] = plan.ram;
  placement["fits"] = plan.fits;
  return json;
}

void print_json(const Json& json) {
  print(json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

std::string verdict(const Plan& plan) {
  const char* shortfall = plan.weights_fit()
                              ? "the weights fit, but not a full context; -c sets its size"
                              : "does not fit, so it runs slowly, paging from disk";
  return fmt::format("needs {} of {}: {}", format_bytes(plan.memory_bytes()),
                     format_bytes(plan.ram), plan.fits ? "fits" : shortfall);
}

std::string to_text(const Checkpoint& checkpoint, const Plan& plan) {
  std::string text;
  const auto line = [&](std::string_view name, std::string_view value) {
    text += fmt::format("{:<17}{}\n", name, value);
  };
  const Checkpoint::Totals totals = checkpoint.totals();
  std::string formats;
  for (const auto& [name, bytes] : plan.bytes_by_format) {
    formats += fmt::format("{}{} of {}", formats.empty() ? "" : ", ", format_bytes(bytes), name);
  }
  line("Model", checkpoint.location());
  line("Files", fmt::format("{} {}, with {} tensors in {}", totals.files,
                            container_name(checkpoint.container()), totals.tensors,
                            format_bytes(totals.bytes)));
  line("Architecture", fmt::format("{} ({})", plan.architecture, checkpoint.architecture()));
  line("Shape", fmt::format("{} layers, {} wide, a vocabulary of {}", plan.layers, plan.hidden,
                            plan.vocabulary));
  if (plan.experts > 0) {
    line("Experts",
         fmt::format("{} in a layer, {} for each token", plan.experts, plan.experts_used));
  }
  line("Weights", fmt::format("{}, {} for each token", format_count(plan.weights),
                              format_count(plan.active_weights)));
  line("Formats", formats);
  text += '\n';
  line("Device", fmt::format("{}, {} threads, up to {} tokens a step", plan.device, plan.threads,
                             plan.step_rows));
  line("Context", fmt::format("{} tokens (trained for {})", plan.context, plan.trained_context));
  line("A token reads", format_bytes(plan.bytes_per_token));
  if (plan.experts > 0) line("Routed experts", format_bytes(plan.expert_bytes));
  line("Dense weights", format_bytes(plan.dense_bytes) + (plan.dense_as_q8_0 ? ", as Q8_0" : ""));
  line("Attention cache", fmt::format("{} when full, {} a token",
                                      format_bytes(plan.cache_bytes_per_token * plan.context),
                                      format_bytes(plan.cache_bytes_per_token)));
  line("Workspace", format_bytes(plan.workspace_bytes));
  line("Memory", verdict(plan));
  return text;
}

void inspect_files(const Checkpoint& checkpoint, const Options& options) {
  const Plan plan = make_plan(checkpoint, options.engine_options());
  if (options.json) {
    print_json(to_json(checkpoint, plan));
  } else {
    print(to_text(checkpoint, plan));
  }
}

void inspect_repository(const hub::Repository& repository, const hub::Ref& name,
                        const Options& options) {
  const std::span<const hub::Variant> variants = name.quant.empty()
                                                     ? std::span(repository.variants())
                                                     : std::span(&repository.choose(name.quant), 1);
  Json entries = Json::array();
  std::string refusal;
  bool any_supported = false;
  for (const hub::Variant& variant : variants) {
    Json entry;
    entry["name"] = variant.name;
    entry["download_bytes"] = variant.bytes;
    std::string details;
    std::string outcome;
    try {
      const auto checkpoint = repository.open(variant);
      const Plan plan = make_plan(*checkpoint, options.engine_options());
      entry["supported"] = any_supported = true;
      entry["fits"] = plan.fits;
      entry.update(to_json(*checkpoint, plan));
      if (variants.size() == 1) details = to_text(*checkpoint, plan) + "\n";
      outcome = "supported; " + verdict(plan);
    } catch (const ModelError& error) {
      entry["supported"] = false;
      entry["reason"] = refusal = error.what();
      outcome = "not supported: " + refusal;
    }
    entries.push_back(std::move(entry));
    if (!options.json) {
      print(fmt::format("{}{:<16} {:>9}  {}\n", details, variant.name, format_bytes(variant.bytes),
                        outcome));
    }
  }
  if (options.json) {
    print_json(
        {{"repository", name.repository}, {"commit", repository.commit()}, {"variants", entries}});
  }
  if (!any_supported) throw ModelError("{}: no variant is supported. {}", name.text(), refusal);
}

}  // namespace

void inspect_command(const Options& options) {
  const std::optional<hub::Ref> name = hub_name(options.model);
  if (!name || hub::offline()) {
    return inspect_files(*open_model(options.model, options.engine_options()), options);
  }
  std::optional<hub::Repository> repository;
  try {
    repository.emplace(name->repository);
  } catch (const Error& error) {
    const auto cached = hub::find_cached(*name);
    if (!cached) throw;
    log::warning("{} Showing the cached copy.", error.what());
    return inspect_files(*open_checkpoint(*cached), options);
  }
  inspect_repository(*repository, *name, options);
}

}  // namespace synod
