#include "formats/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "formats/hub.h"
#include "formats/hub/environment.h"

namespace synod::hub {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr uint64_t kWhole = UINT64_MAX;
constexpr size_t kMaxPageBytes = 64 << 20;

// A hub that is down should be reported at once, but hours of download should outlast a hiccup.
// The pause doubles each time, and the count starts again when bytes arrive.
constexpr int kPageAttempts = 4;
constexpr int kRangeAttempts = 8;
constexpr double kFirstPause = 0.25;
constexpr double kLongestPause = 300;

// One for each thread, so that its connections stay open.
CURL* fresh_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  thread_local const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  if (started != CURLE_OK || !handle) throw Error("libcurl could not start.");
  curl_easy_reset(handle.get());
  return handle.get();
}

// Why an attempt failed. Empty: it did not.
struct Failure {
  std::string cause;
  std::string advice;
  bool passing = false;  // worth another attempt
  double wait = 0;       // seconds that the server asks for
};

constexpr const char* kLater = "Try again later: a download continues where it stopped.";

// One attempt. It advances `at` past the bytes that it delivers.
class Transfer {
 public:
  Transfer(const std::string& url, uint64_t& at, uint64_t end, const Sink& sink)
      : at_(at), end_(end), sink_(sink) {
    if (offline()) throw Error("HF_HUB_OFFLINE is set, so Synod cannot ask the hub. Unset it.");
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "synod");
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_REDIR_PROTOCOLS_STR, url.starts_with("https:") ? "https" : "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 19);
    set(CURLOPT_ERRORBUFFER, detail_);
    set(CURLOPT_WRITEFUNCTION, &on_bytes);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &on_tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    if (const std::string file = certificate_file(); !file.empty())
      set(CURLOPT_CAINFO, file.c_str());
    if (const std::string folder = certificate_folder(); !folder.empty()) {
      set(CURLOPT_CAPATH, folder.c_str());
    }
    if (end != kWhole) set(CURLOPT_RANGE, fmt::format("{}-{}", at, end - 1).c_str());
    // libcurl drops the token when a redirect changes the host, port or scheme.
    if (!token_.empty() && url.starts_with(endpoint() + "/")) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, token_.c_str());
    }
  }

  ~Transfer() { curl_easy_reset(handle_); }  // it points into this object
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  Failure run() {
    const CURLcode code = curl_easy_perform(handle_);
    if (thrown_) std::rethrow_exception(thrown_);
    if (at_ == end_) return {};
    if (status() >= 400) return refusal();
    if (stalled_) return {fmt::format("the server sent nothing for {} s", patience_), kLater, true};
    if (misplaced_) return {"the server sent another part of the file", kLater, true};
    if (code != CURLE_OK && code != CURLE_WRITE_ERROR) return broken(code);
    if (!succeeded()) return refusal();
    if (end_ == kWhole) return {};
    return {fmt::format("the server's copy ends early, at byte {}", position_), kLater, true};
  }

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    const bool there = curl_easy_header(handle_, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK;
    return there ? found->value : "";
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_, option, value);
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  bool succeeded() const { return status() == 200 || status() == 206; }

  // False ends the transfer.
  bool receive(std::string_view bytes) {
    if (!succeeded() || at_ == end_) return false;
    // A server may ignore the range, and send the file from its start.
    if (!started_ && status() == 206) {
      position_ = at_;
      misplaced_ = !header("Content-Range").starts_with(fmt::format("bytes {}-", at_));
      if (misplaced_) return false;
    }
    started_ = true;
    const uint64_t known = std::min<uint64_t>(at_ - position_, bytes.size());
    const std::string_view fresh = bytes.substr(known, end_ - at_);
    sink_(fresh);
    at_ += fresh.size();
    position_ += known + fresh.size();
    last_heard_ = Clock::now();
    return known + fresh.size() == bytes.size();
  }

  static size_t on_bytes(char* data, size_t, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      return transfer.receive({data, count}) ? count : 0;
    } catch (...) {  // must not unwind through C
      transfer.thrown_ = std::current_exception();
      return 0;
    }
  }

  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.stalled_ |= Seconds(Clock::now() - transfer.last_heard_).count() > transfer.patience_;
    return transfer.stalled_ ? 1 : 0;
  }

  Failure broken(CURLcode code) const {
    std::string cause = *detail_ ? detail_ : curl_easy_strerror(code);
    switch (code) {
      case CURLE_PEER_FAILED_VERIFICATION:
      case CURLE_SSL_CACERT_BADFILE:
        return {cause, "Set SSL_CERT_FILE to a file of the certificates that your network uses."};
      case CURLE_URL_MALFORMAT:
      case CURLE_UNSUPPORTED_PROTOCOL:
      case CURLE_TOO_MANY_REDIRECTS:
        return {cause, "Check HF_ENDPOINT."};
      case CURLE_COULDNT_RESOLVE_HOST:
      case CURLE_COULDNT_RESOLVE_PROXY:
      case CURLE_COULDNT_CONNECT:
        return {"cannot reach the hub: " + cause,
                "Check the network, and HF_ENDPOINT if it is set.", true};
      default:
        return {cause, kLater, true};
    }
  }

  Failure refusal() const {
    const long code = status();
    Failure failure = {.cause = fmt::format("the hub answered HTTP {}", code)};
    if (header("X-Error-Code") == "GatedRepo") {
      failure.advice =
          "The model is gated: accept its terms on its web page, and set HF_TOKEN to "
          "an access token of that account.";
    } else if (code == 401 || code == 403) {
      // To strangers, a name that does not exist looks private.
      failure.advice =
          token_.empty()
              ? "Check the name. If the model is private or gated, set HF_TOKEN to an access token."
              : "Check the name, and that your access token (HF_TOKEN, or the one that 'hf auth "
                "login' saved) is valid and may read this model.";
    } else if (code == 404) {
      failure.advice = "It was not found. Check the name; a private model also needs HF_TOKEN.";
    } else {
      curl_off_t wait = 0;
      curl_easy_getinfo(handle_, CURLINFO_RETRY_AFTER, &wait);
      failure.advice = kLater;
      failure.passing = code == 408 || code == 429 || code >= 500;
      failure.wait = static_cast<double>(wait);
    }
    return failure;
  }

  CURL* handle_ = fresh_handle();
  const std::string token_ = token();
  const double patience_ = stall_seconds();
  uint64_t& at_;
  uint64_t end_;
  const Sink& sink_;
  uint64_t position_ = 0;  // in the file, of the next byte to arrive
  bool started_ = false;
  bool stalled_ = false;
  bool misplaced_ = false;
  Clock::time_point last_heard_ = Clock::now();
  std::exception_ptr thrown_;
  char detail_[CURL_ERROR_SIZE] = {};
};

void pause_or_throw(const Failure& failure, int failures, int limit, std::string_view subject) {
  if (!failure.passing || failures >= limit) {
    throw Error("{}: {}. {}", subject, failure.cause, failure.advice);
  }
  const double pause = std::clamp(failure.wait, kFirstPause * (1 << (failures - 1)), kLongestPause);
  log::write(pause < 2 ? log::Level::debug : log::Level::warning,
             fmt::format("{}: {}. Trying again in {} s.", subject, failure.cause, pause));
  std::this_thread::sleep_for(Seconds(pause));
}

// Link: <ADDRESS>; rel="next", among others.
std::string next_link(const std::string& links) {
  const size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  const size_t open = links.rfind('<', relation);
  if (relation == std::string::npos || open == std::string::npos) return {};
  return links.substr(open + 1, links.find('>', open) - open - 1);
}

}  // namespace

Page get_page(const std::string& url, std::string_view subject) {
  for (int failures = 1;; ++failures) {
    std::string body;
    const Sink sink = [&](std::string_view bytes) {
      body += bytes;
      if (body.size() > kMaxPageBytes) throw Error("{}: the hub's answer is too long.", subject);
    };
    uint64_t at = 0;
    Transfer transfer(url, at, kWhole, sink);
    const Failure failure = transfer.run();
    if (failure.cause.empty()) {
      std::string next = next_link(transfer.header("Link"));
      if (next.starts_with('/')) next.insert(0, url, 0, url.find('/', url.find("//") + 2));
      return {std::move(body), std::move(next)};
    }
    pause_or_throw(failure, failures, kPageAttempts, subject);
  }
}

void get_range(const std::string& url, uint64_t begin, uint64_t end, std::string_view subject,
               const Sink& sink) {
  int failures = 0;
  for (uint64_t at = begin; at < end;) {
    const uint64_t before = at;
    const Failure failure = Transfer(url, at, end, sink).run();
    failures = at > before ? 1 : failures + 1;
    if (!failure.cause.empty()) pause_or_throw(failure, failures, kRangeAttempts, subject);
  }
}

std::string escape_path(std::string_view path) {
  std::string result;
  for (const char c : path) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       std::string_view("/-._~").find(c) != std::string_view::npos;
    result += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return result;
}

}  // namespace synod::hub
