#include "cache/digest.h"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace synod::cache {
namespace {

constexpr std::string_view kDigits = "0123456789abcdef";

}  // namespace

Digest digest_of(std::initializer_list<std::span<const std::byte>> parts) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  SYNOD_CHECK(context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1);
  for (const auto part : parts) EVP_DigestUpdate(context.get(), part.data(), part.size());
  std::array<uint8_t, 32> whole{};
  SYNOD_CHECK(EVP_DigestFinal_ex(context.get(), whole.data(), nullptr) == 1);
  Digest digest;
  std::copy_n(whole.begin(), digest.size(), digest.begin());
  return digest;
}

std::string to_hex(const Digest& digest) {
  std::string text;
  for (const uint8_t byte : digest) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return text;
}

std::optional<Digest> from_hex(std::string_view text) {
  Digest digest;
  if (text.size() != 2 * digest.size() || text.find_first_not_of(kDigits) != text.npos) return {};
  for (size_t i = 0; i < digest.size(); ++i) {
    digest[i] = kDigits.find(text[2 * i]) << 4 | kDigits.find(text[2 * i + 1]);
  }
  return digest;
}

}  // namespace synod::cache
