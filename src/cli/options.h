// The one table of options. It feeds the command line, --help and docs/commands.md. Every value is
// set from text, so another source of settings needs only to find an option and call `set`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/plan.h"
#include "engine/sampling_settings.h"
#include "server/server_options.h"

namespace synod {

// The values of all options. A command reads those of its groups.
struct Options {
  std::string model;
  bool verbose = false;
  bool json = false;

  EngineOptions engine;  // but for step_rows: see engine_options()
  int batch_rows = 0;
  int micro_batch_rows = 0;

  std::optional<std::string> prompt;
  std::optional<std::string> file;
  std::optional<std::string> system_prompt;
  bool raw = false;
  std::optional<int64_t> max_tokens;
  bool ignore_eos = false;

  std::optional<std::string> chat_template_file;
  std::optional<std::string> chat_template_kwargs;

  // The defaults are known only once the checkpoint is open, so these are changes to them.
  std::vector<std::function<void(SamplingSettings&)>> sampling_changes;
  std::optional<std::vector<std::string>> dry_breakers;

  ServerOptions server;  // but for its models
  SchedulerOptions scheduler;
  std::string alias;

  std::vector<int64_t> bench_prompts;
  std::vector<int64_t> bench_replies;
  std::vector<int64_t> bench_depths;
  int repetitions = 5;

  std::string output;
  int chunk = 0;
  bool no_dialect = false;
  bool every_split = false;

  EngineOptions engine_options() const;
  SamplingSettings sampling_over(SamplingSettings defaults) const;
};

// A command takes options by whole groups. Two groups may give one flag different meanings.
enum class Group {
  common,
  engine,
  json,
  prompt,
  chat_template,
  sampling,
  server,
  bench,
  tokenize,
  debug_logits,
  debug_render,
  debug_parse,
};

struct Option {
  Group group;
  std::vector<std::string_view> flags;  // every spelling, with its dashes
  std::string_view value;               // its name in the help; empty for a switch
  std::string_view help;
  // Throws a UsageError that says what was expected. The caller adds where the text came from.
  // A switch is given "true".
  void (*set)(Options& options, std::string_view text);
  bool required = false;
};

std::span<const Option> option_table();

}  // namespace synod
