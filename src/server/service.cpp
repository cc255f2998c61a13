#include "server/service.h"

#include <nlohmann/json.hpp>

#include "server/running_generation.h"

namespace synod {
namespace {

std::optional<bool> thinking_variable(const decltype(Conversation::variables)& variables) {
  std::optional<bool> result;
  for (const auto& [name, value] : variables) {
    if ((name == "thinking" || name == "enable_thinking") && value && value->is_boolean()) {
      result = value->get<bool>();
    }
  }
  return result;
}

// Takes the job's conversation.
PreparedChat prepare(const OpenedModel& model, ChatJob& job) {
  const ModelConfig& config = model.config();
  auto& variables = job.conversation.variables;
  ChatOptions options{.thinking = job.thinking,
                      .continue_final_message = job.continue_final_message};
  if (!options.thinking) options.thinking = thinking_variable(variables);
  if (!options.thinking) options.thinking = config.thinking;
  variables.insert(variables.begin(), config.template_variables.begin(),
                   config.template_variables.end());
  return model.format().prepare(std::move(job.conversation), options);
}

std::vector<Token> encode(const OpenedModel& model, const Prompt& prompt) {
  return model.tokenizer().encode(prompt.text, prompt.literal);
}

void check_tool_choice(const ChatJob& job) {
  if (job.tool_choice.mode != ToolChoice::Mode::named) return;
  std::string names;
  for (const SharedJson& tool : job.conversation.tools) {
    const Json::json_pointer place("/function/name");
    if (!tool->contains(place) || !tool->at(place).is_string()) continue;
    const auto& name = tool->at(place).get_ref<const std::string&>();
    if (name == job.tool_choice.name) return;
    names += (names.empty() ? "" : ", ") + name;
  }
  throw ApiError::invalid(job.tool_choice.field,
                          fmt::format("'{}' is not in tools ({}).", job.tool_choice.name,
                                      names.empty() ? "there are none" : names));
}

ReplyRules::Choice rule_for(ToolChoice::Mode mode) {
  switch (mode) {
    case ToolChoice::Mode::none:
      return ReplyRules::Choice::none;
    case ToolChoice::Mode::required:
      return ReplyRules::Choice::required;
    case ToolChoice::Mode::named:
      return ReplyRules::Choice::named;
    case ToolChoice::Mode::automatic:
      break;
  }
  return ReplyRules::Choice::automatic;
}

ReplyRules content_rules(const ApiJob& job) {
  ReplyRules rules{.content_schema = job.format.schema, .content_gbnf = job.format.gbnf};
  if (!job.format.field.empty()) rules.content_field = job.format.field;
  return rules;
}

SamplingSettings sampling_for(const OpenedModel& model, const ApiJob& job,
                              SamplingSettings settings) {
  for (const auto& change : job.sampling_changes) change(settings);
  for (const auto& [text, bias] : job.text_biases) {
    for (const Token token : model.encode_literal(text))
      settings.logit_bias.push_back({token, bias});
  }
  try {
    check_logit_bias(settings, model.plan().vocabulary);
  } catch (const Error& error) {
    throw ApiError::invalid("logit_bias", error.what());
  }
  return settings;
}

ReplyRequest make_request(const OpenedModel& model, const ApiJob& job, std::vector<Token> prompt,
                          SamplingSettings defaults, const ReplyRules& rules) {
  if (prompt.empty()) throw ApiError::invalid("prompt", "it has no tokens.");
  if (std::ssize(prompt) > model.plan().context) {
    throw ApiError::overflow(std::ssize(prompt), model.plan().context);
  }
  const ModelConfig& config = model.config();
  std::optional<int64_t> most = job.max_tokens ? job.max_tokens : config.max_tokens;
  if (most) most = std::min(*most, model.plan().context);
  return {.prompt = std::move(prompt),
          .sampling = sampling_for(model, job, std::move(defaults)),
          .max_tokens = most,
          .ignore_eos = job.ignore_eos.value_or(config.ignore_eos),
          .reuse_cache = job.cache_prompt,
          .top_logprobs = job.top_logprobs,
          .constraint = model.constraints().compile(rules)};
}

}  // namespace

std::unique_ptr<Generation> Service::start(ChatJob job, Exchange& exchange) {
  check_tool_choice(job);
  const SharedModel model = models_.open(job.model);
  const ModelConfig& config = model->config();

  ReplyRules rules = content_rules(job);
  rules.tools = job.conversation.tools;
  rules.choice = rule_for(job.tool_choice.mode);
  rules.chosen_tool = job.tool_choice.name;
  rules.parallel_calls = job.parallel_calls;
  rules.reasoning_budget = job.reasoning_budget ? job.reasoning_budget : config.reasoning_budget;
  const PreparedChat chat = prepare(*model, job);
  rules.syntax = &chat.syntax;
  rules.reasoning_open = chat.reasoning_open;
  rules.reasoning_may_open = chat.reasoning_may_open;
  rules.earlier_calls = chat.earlier_calls;

  ReplyRequest request =
      make_request(*model, job, encode(*model, chat.prompt),
                   model->sampling(chat.reasoning_open || chat.reasoning_may_open), rules);
  ReplyReader reader(model->tokenizer(), &chat,
                     {.stop = job.stop,
                      .logprobs = job.top_logprobs.has_value(),
                      .continues_text = job.continue_final_message,
                      .reasoning_as_text = config.reasoning_as_text});
  return std::make_unique<RunningGeneration>(models_, model, std::move(request), std::move(reader),
                                             job.return_progress, exchange);
}

std::unique_ptr<Generation> Service::start(RawJob job, Exchange& exchange) {
  const SharedModel model = models_.open(job.model);
  ReplyRequest request = make_request(*model, job, model->encode(job.prompt, true, "prompt"),
                                      model->usual_sampling(), content_rules(job));
  ReplyReader reader(model->tokenizer(), nullptr,
                     {.stop = std::move(job.stop),
                      .logprobs = job.top_logprobs.has_value(),
                      .continues_text = true});
  return std::make_unique<RunningGeneration>(models_, model, std::move(request), std::move(reader),
                                             job.return_progress, exchange);
}

int64_t Service::count_tokens(ChatJob job) {
  const SharedModel model = models_.open(job.model);
  return std::ssize(encode(*model, prepare(*model, job).prompt));
}

std::string Service::render(ChatJob job) {
  const SharedModel model = models_.open(job.model);
  return prepare(*model, job).prompt.text;
}

}  // namespace synod
