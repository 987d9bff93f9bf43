// Keys, region and endpoint, from AWS's variables and profile files. No service is ever asked for them.
#pragma once

#include <ddpnode/detail/base/file.hpp>
#include <ddpnode/detail/base/words.hpp>
#include <ddpnode/detail/remote/header_text.hpp>

namespace ddpnode::detail::remote {

/// The settings under [`section`], if the file has it. One that is indented below "s3 =" is called "s3.NAME".
inline std::optional<Environment> profile_section(std::string_view file, std::string_view section) {
  if (file.starts_with("\xef\xbb\xbf")) file.remove_prefix(3);
  std::optional<Environment> settings;
  bool is_inside = false;
  std::string parent;
  std::size_t parent_indent = 0;
  const auto unquoted = [](std::string_view text) {
    text = without_blanks_around(text);
    const bool is_quoted =
        text.size() > 1 && text.front() == text.back() && (text.front() == '"' || text.front() == '\'');
    return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
  };
  for (const std::string& whole : split_words(file, "\r\n")) {
    const auto comment = std::min({whole.find(" #"), whole.find("\t#"), whole.find(" ;"), whole.find("\t;")});
    const std::string_view line = without_blanks_around(std::string_view(whole).substr(0, comment));
    if (line.starts_with('[')) {
      std::string title(line.substr(1, line.find(']') - 1));
      std::erase(title, '"');
      is_inside = join_words(split_words(title)) == section;
      if (is_inside && !settings) settings.emplace();
      parent.clear();
    }
    const auto equals = line.find_first_of("=:");
    if (!is_inside || equals == std::string_view::npos || line.find_first_of("[#;") == 0) continue;
    const std::string name = lower_case(without_blanks_around(line.substr(0, equals)));
    const std::string value = unquoted(line.substr(equals + 1));
    const std::size_t indent = whole.find_first_not_of(" \t");
    if (indent <= parent_indent) parent.clear();
    (*settings)[parent + name] = value;
    if (value.empty() && parent.empty()) {
      parent = name + '.';
      parent_indent = indent;
    }
  }
  return settings;
}

struct AwsSettings {
  std::string key_id;  ///< empty for anonymous access
  std::string secret;
  std::string session_token;
  std::string keys_origin;  ///< for messages. Empty if anonymous access was asked for
  std::string region;
  std::string endpoint;  ///< empty for AWS itself
  std::string ca_file;
  std::string addressing_style;  ///< path, virtual, or else the usual one
};

/// What the two files say about the profile `name`. Nothing if neither has it.
inline std::optional<Environment> read_profile(const Environment& env, const std::string& name) {
  const auto read = [&](std::string_view variable, const std::string& usual) {
    std::string path = lookup(env, variable).value_or(usual);
    if (path.starts_with("~/")) {
      const auto home = lookup(env, "HOME");
      if (!home) return std::string();
      path.replace(0, 1, *home);
    }
    return status_of(path) ? read_file(path) : "";
  };
  const std::string config = read("AWS_CONFIG_FILE", "~/.aws/config");
  auto profile = profile_section(read("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"), name);
  const auto add = [&](const std::string& title) {  // what came earlier wins
    if (auto section = profile_section(config, title)) (profile ? *profile : profile.emplace()).merge(*section);
  };
  add("profile " + name);
  add(name);
  if (const auto services = profile ? lookup(*profile, "services") : std::nullopt) add("services " + *services);
  return profile;
}

/// Anonymous access, or the keys that were only meant to assume a role, would fail later and less clearly.
inline void check_gives_keys(const Environment& profile, std::string_view name) {
  for (const std::string_view setting :
       {"role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"}) {
    if (!lookup(profile, setting) || (setting != "role_arn" && lookup(profile, "aws_access_key_id"))) continue;
    fail("the AWS profile '", name, "' gets its keys through ", setting, ", which is not supported. Put them into ",
         "the environment: eval \"$(aws configure export-credentials --format env)\"");
  }
}

/// Variables come before the profile. The three keys are taken from one place together.
inline AwsSettings aws_settings(const Environment& env) {
  const std::string profile_name =
      lookup(env, "AWS_PROFILE").value_or(lookup(env, "AWS_DEFAULT_PROFILE").value_or("default"));
  const auto found = read_profile(env, profile_name);
  const Environment profile = found.value_or(Environment());
  const auto first_of = [&](std::string_view variables, std::string_view settings) {
    for (const std::string& name : split_words(variables)) {
      if (const auto value = lookup(env, name)) return header_text(*value, name);
    }
    for (const std::string& name : split_words(settings)) {
      if (const auto value = lookup(profile, name)) return header_text(*value, name);
    }
    return std::string();
  };
  const bool is_anonymous = parse_variable(env, "AWS_NO_SIGN_REQUEST", [](const std::string& value) {
    if (matches_any(lower_case(value), "yes true on 1")) return true;
    if (!value.empty() && !matches_any(lower_case(value), "no false off 0")) fail("use yes or no");
    return false;
  });
  const bool in_variables = !first_of("AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", "").empty();
  if (!in_variables && !is_anonymous) {
    if (!found && profile_name != "default")
      fail("the AWS profile '", profile_name, "' is in neither the credentials file nor the config file");
    check_gives_keys(profile, profile_name);
  }
  const auto key = [&](std::string_view names) {
    if (is_anonymous) return std::string();
    return in_variables ? first_of(names, "") : first_of("", lower_case(names));
  };
  AwsSettings settings{key("AWS_ACCESS_KEY_ID"),
                       key("AWS_SECRET_ACCESS_KEY"),
                       key("AWS_SESSION_TOKEN AWS_SECURITY_TOKEN"),
                       in_variables ? "the environment" : concat("the AWS profile '", profile_name, "'"),
                       first_of("AWS_REGION AWS_DEFAULT_REGION", "region"),
                       first_of("AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL", "s3.endpoint_url endpoint_url"),
                       first_of("AWS_CA_BUNDLE", "ca_bundle"),
                       lower_case(first_of("", "s3.addressing_style addressing_style"))};
  if (is_anonymous) settings.keys_origin.clear();
  if (!settings.addressing_style.empty() && !matches_any(settings.addressing_style, "auto path virtual")) {
    fail("addressing_style in the AWS profile '", profile_name, "' must be auto, path or virtual");
  }
  if (settings.key_id.empty() != settings.secret.empty()) {
    const std::string missing = settings.secret.empty() ? "AWS_SECRET_ACCESS_KEY" : "AWS_ACCESS_KEY_ID";
    fail(settings.keys_origin, " has only one of the two keys: ", in_variables ? missing : lower_case(missing),
         " is missing");
  }
  if (settings.region.empty()) settings.region = "us-east-1";
  return settings;
}

}  // namespace ddpnode::detail::remote
