// Signature Version 4. libcurl has its own, but versions 8.14 to 8.18 sign a %2B in a query wrongly, and most tokens
// for a listing's next page have one.
#pragma once

#include <cmath>
#include <ddpnode/detail/base/url.hpp>
#include <ddpnode/detail/remote/address.hpp>
#include <ddpnode/detail/remote/aws_settings.hpp>
#include <ddpnode/detail/report/log_sink.hpp>

namespace ddpnode::detail::remote {

/// FIPS 180-4, for short texts.
inline std::string sha256(std::string text) {
  std::array<std::uint32_t, 8> state{};
  std::array<std::uint32_t, 64> constants{};
  const auto fraction = [](double root) { return static_cast<std::uint32_t>(std::ldexp(root - std::floor(root), 32)); };
  for (std::uint32_t found = 0, number = 2; found < constants.size(); ++number) {
    std::uint32_t divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor < number) continue;
    if (found < state.size()) state[found] = fraction(std::sqrt(number));
    constants[found++] = fraction(std::cbrt(number));
  }
  const auto append = [&](std::uint64_t value, int bytes) {
    while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  };
  const std::uint64_t size = text.size();
  text += '\x80' + std::string((119 - size % 64) % 64, '\0');
  append(8 * size, 8);

  const auto mixed = [](std::uint32_t word, int one, int other) {
    return std::rotr(word, one) ^ std::rotr(word, other);
  };
  for (std::size_t block = 0; block < text.size(); block += 64) {
    std::array<std::uint32_t, 64> w{};
    for (std::size_t i = 0; i < 64; ++i) w[i / 4] = w[i / 4] << 8U | static_cast<unsigned char>(text[block + i]);
    for (std::size_t i = 16; i < 64; ++i) {
      w[i] = w[i - 16] + (mixed(w[i - 15], 7, 18) ^ w[i - 15] >> 3U) + w[i - 7] +
             (mixed(w[i - 2], 17, 19) ^ w[i - 2] >> 10U);
    }
    auto next = state;
    for (std::size_t i = 0; i < 64; ++i) {
      const auto [a, b, c, d, e, f, g, h] = next;
      const std::uint32_t sum = h + (mixed(e, 6, 11) ^ std::rotr(e, 25)) + ((e & f) ^ (~e & g)) + constants[i] + w[i];
      next = {sum + (mixed(a, 2, 13) ^ std::rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c)), a, b, c, d + sum, e, f, g};
    }
    for (std::size_t i = 0; i < state.size(); ++i) state[i] += next[i];
  }
  text.clear();
  for (const std::uint32_t word : state) append(word, 4);
  return text;
}

inline std::string hmac_sha256(std::string key, const std::string& text) {
  if (key.size() > 64) key = sha256(key);
  key.resize(64);
  const auto padded = [&](char pad) {
    std::string block = key;
    for (char& byte : block) byte = static_cast<char>(byte ^ pad);
    return block;
  };
  return sha256(padded(0x5c) + sha256(padded(0x36) + text));
}

/// The headers that sign a GET of `address`, whose query is sorted and encoded.
inline Words signed_headers(const Address& address, const AwsSettings& aws, const std::string& region) {
  std::string time = timestamp(std::chrono::system_clock::now()).substr(0, 19) + 'Z';
  std::erase_if(time, [](char c) { return c == '-' || c == ':'; });  // as in 20260131T093000Z
  const auto in_hex = [](const std::string& bytes) {
    std::string digits;
    for (const char byte : bytes) digits += hex(static_cast<unsigned char>(byte)).substr(14);
    return digits;
  };
  const std::string no_body = in_hex(sha256(""));
  Words headers{"host:" + address.server(), "x-amz-content-sha256:" + no_body, "x-amz-date:" + time};
  if (!aws.session_token.empty()) headers.push_back("x-amz-security-token:" + aws.session_token);
  Words names;
  for (const std::string& header : headers) names.push_back(header.substr(0, header.find(':')));

  const Words request{"GET",
                      percent_encoded(percent_decoded(address.path), "-._~/"),
                      address.query,
                      join_words(headers, "\n") + '\n',
                      join_words(names, ";"),
                      no_body};
  const Words scope{time.substr(0, 8), region, "s3", "aws4_request"};
  std::string key = "AWS4" + aws.secret;
  for (const std::string& part : scope) key = hmac_sha256(key, part);
  const Words to_sign{"AWS4-HMAC-SHA256", time, join_words(scope, "/"), in_hex(sha256(join_words(request, "\n")))};
  for (std::string& header : headers) header.insert(header.find(':') + 1, " ");
  headers.push_back(concat("Authorization: AWS4-HMAC-SHA256 Credential=", aws.key_id, '/', join_words(scope, "/"),
                           ", SignedHeaders=", join_words(names, ";"),
                           ", Signature=", in_hex(hmac_sha256(key, join_words(to_sign, "\n")))));
  return headers;
}

}  // namespace ddpnode::detail::remote
