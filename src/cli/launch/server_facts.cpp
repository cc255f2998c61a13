#include "cli/launch/server_facts.h"

#include <curl/curl.h>

#include <nlohmann/json.hpp>

#include <memory>

#include "base/error.h"
#include "base/json.h"

namespace synod {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kAnswerSeconds = 60;
constexpr size_t kMostBytes = size_t{16} << 20;

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

struct Answer {
  long status = 0;
  std::string body;
};

size_t collect(char* bytes, size_t /*size*/, size_t count, void* answer) {
  std::string& body = static_cast<Answer*>(answer)->body;
  if (body.size() > kMostBytes) return 0;
  body.append(bytes, count);
  return count;
}

Answer get_props(const std::string& url, const std::string& key, const std::string& model) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) throw Error("libcurl cannot start.");
  std::string address = url + "/props";
  if (!model.empty()) {
    const CurlText escaped(curl_easy_escape(curl, model.c_str(), 0), curl_free);
    address += fmt::format("?model={}", escaped.get());
  }
  Answer answer;
  curl_easy_setopt(curl, CURLOPT_URL, address.c_str());
  curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kAnswerSeconds);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
  if (!key.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key.c_str());
  }
  if (const CURLcode code = curl_easy_perform(curl); code != CURLE_OK) {
    throw Error(
        "No server answers at {}: {}. Start one with 'synod serve MODEL', or give its address with "
        "--port, --host or --url.",
        url, curl_easy_strerror(code));
  }
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer.status);
  return answer;
}

// Null if it is absent.
Json member(const Json& body, const char* path) {
  const Json::json_pointer pointer(path);
  return body.contains(pointer) ? body.at(pointer) : Json();
}

Json parse_or_null(const std::string& body) {
  try {
    return parse_json(body, "/props");
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

ServerFacts ask_server(const std::string& url, const std::string& key, const std::string& model) {
  const Answer answer = get_props(url, key, model);
  if (answer.status == 401) {
    throw Error("The server at {} {}. Give its key with --api-key or SYNOD_API_KEY.", url,
                key.empty() ? "needs a key" : "refused the key");
  }
  const Json body = parse_or_null(answer.body);
  if (const Json message = member(body, "/error/message"); message.is_string()) {
    throw Error("{}/props answered {}: {}", url, answer.status, message.get<std::string>());
  }
  const Json context = member(body, "/default_generation_settings/n_ctx");
  const Json name = member(body, "/model_alias");
  if (!context.is_number_integer() || context.get<int64_t>() < 1 || !name.is_string()) {
    throw Error("{}/props answered {}, with no model and context size. Is that a Synod server?",
                url, answer.status);
  }
  return {.url = url,
          .key = key,
          .model = name.get<std::string>(),
          .context = context.get<int64_t>(),
          .vision = member(body, "/modalities/vision") == true};
}

std::string host_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parts(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (!(url.starts_with("http://") || url.starts_with("https://")) ||
      curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parts.get(), CURLUPART_HOST, &text, 0) != CURLUE_OK) {
    throw UsageError("'{}' is not an address such as http://127.0.0.1:8080.", url);
  }
  const std::string host = CurlText(text, curl_free).get();
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

}  // namespace synod
