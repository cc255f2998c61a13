// A download that a client asked for, so it must not reach what the client itself could not.
#include <curl/curl.h>
#include <netinet/in.h>
#include <strings.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>

#include "base/bits.h"
#include "base/error.h"
#include "media/file.h"
#include "media/url.h"
#include "media/watch.h"

namespace synod::media {
namespace {

constexpr int kMostRedirects = 5;
constexpr auto kPatience = std::chrono::seconds(60);  // for all of them together

bool is_public(uint32_t address) {
  struct Block {
    uint8_t first, second;
    int bits;
  };
  // This host, private networks, link-local, protocol use, benchmarks, and multicast and above.
  constexpr Block kClosed[] = {{0, 0, 8},      {127, 0, 8},   {10, 0, 8},     {172, 16, 12},
                               {192, 168, 16}, {100, 64, 10}, {169, 254, 16}, {192, 0, 24},
                               {198, 18, 15},  {224, 0, 3}};
  return std::ranges::none_of(kClosed, [&](Block block) {
    const uint32_t start = uint32_t{block.first} << 24 | uint32_t{block.second} << 16;
    return (address ^ start) >> (32 - block.bits) == 0;
  });
}

bool is_public(const curl_sockaddr& place) {
  const auto* bytes = reinterpret_cast<const char*>(&place.addr);
  const auto word_at = [&](size_t at) { return ntohl(load_unaligned<uint32_t>(bytes + at)); };
  if (place.family == AF_INET) return is_public(word_at(offsetof(sockaddr_in, sin_addr)));
  // Global unicast, less the tunnels that carry an IPv4 address: 6to4 and Teredo.
  const uint32_t top = place.family == AF_INET6 ? word_at(offsetof(sockaddr_in6, sin6_addr)) : 0;
  return top >> 29 == 1 && top >> 16 != 0x2002 && top != 0x20010000;
}

// One request, which follows no redirect.
class Request {
 public:
  Request(const std::string& url, const std::vector<std::string>& hosts) {
    char* found = nullptr;
    if (curl_url_set(url_.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
        curl_url_get(url_.get(), CURLUPART_HOST, &found, 0) != CURLUE_OK) {
      throw Error("its URL is not valid.");
    }
    const std::unique_ptr<char, void (*)(void*)> host(found, curl_free);
    named_ = std::ranges::any_of(
        hosts, [&](const std::string& name) { return strcasecmp(name.c_str(), host.get()) == 0; });
    if (!named_ && std::ranges::count(hosts, "*") == 0) {
      throw Error("the server fetches only from hosts that --allow-media-host names.");
    }
  }

  // Returns where it is sent on to, or "" if `body` is the file.
  std::string perform(std::chrono::milliseconds patience) {
    CURL* curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_CURLU, url_.get());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");  // it would hide the address
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "synod");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<long>(1, patience.count()));
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, curl_off_t{kMostFileBytes});
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, &open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, this);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &on_progress);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    Watch::check();
    const CURLcode code = curl_easy_perform(curl);
    Watch::check();
    if (code == CURLE_COULDNT_CONNECT && refused_) {
      throw Error("its host is on a private network, so --allow-media-host must name it.");
    }
    if (code == CURLE_FILESIZE_EXCEEDED || code == CURLE_WRITE_ERROR) {
      throw Error("the file is larger than 1 GiB.");
    }
    if (code != CURLE_OK) throw Error("it could not be fetched: {}.", curl_easy_strerror(code));
    const char* next = nullptr;
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (!next && status != 200) throw Error("its host answered with HTTP status {}.", status);
    return next ? next : "";
  }

  std::string body;

 private:
  static size_t on_bytes(const char* bytes, size_t /*one*/, size_t count, void* self) {
    std::string& body = static_cast<Request*>(self)->body;
    if (body.size() + count > kMostFileBytes) return 0;
    body.append(bytes, count);
    return count;
  }

  // Nothing may be thrown through libcurl, so `perform` asks again.
  static int on_progress(void*, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    try {
      Watch::check();
      return 0;
    } catch (const std::exception&) {
      return 1;
    }
  }

  // The address is checked here, where it can no longer change.
  static curl_socket_t open_socket(void* self, curlsocktype /*purpose*/, curl_sockaddr* place) {
    auto& request = *static_cast<Request*>(self);
    if (request.named_ || is_public(*place)) {
      return socket(place->family, place->socktype | SOCK_CLOEXEC, place->protocol);
    }
    request.refused_ = true;
    return CURL_SOCKET_BAD;
  }

  std::unique_ptr<CURLU, void (*)(CURLU*)> url_{curl_url(), curl_url_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  bool named_ = false;
  bool refused_ = false;
};

}  // namespace

std::string fetch(std::string url, const std::vector<std::string>& hosts) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) throw Error("libcurl could not start.");
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    Request request(url, hosts);
    url = request.perform(
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now()));
    if (url.empty()) return std::move(request.body);
  }
  throw Error("its URL redirects more than {} times.", kMostRedirects);
}

}  // namespace synod::media
