// Adding metrics up over batches and ranks, and reporting them once per job.
#pragma once

#include <ddpnode/detail/group/values.hpp>
#include <ddpnode/detail/loop/time_shares.hpp>
#include <ddpnode/detail/mpi/call.hpp>
#include <ddpnode/detail/report/trace.hpp>
#include <ddpnode/metrics.hpp>
#include <memory>

namespace ddpnode::detail {

/// Each metric has its own count of samples, since a batch need not give all of them.
struct MetricSums {
  std::map<std::string, std::pair<double, std::int64_t>> sums{};

  void add(const std::string& name, double sum, std::int64_t samples) {
    sums[name].first += sum;
    sums[name].second += samples;
  }
  void add(const MetricSums& other) {
    for (const auto& [name, part] : other.sums) add(name, part.first, part.second);
  }

  [[nodiscard]] std::int64_t samples() const { return sums.contains("loss") ? sums.at("loss").second : 0; }

  [[nodiscard]] Metrics means() const {
    Metrics metrics;
    for (const auto& [name, part] : sums) metrics[name] = part.first / static_cast<double>(part.second);
    return metrics;
  }

  /// Those of all ranks. Rank 0 adds them, in rank order: the order of MPI's own sums may change from one launch to
  /// the next, and the last bits with it. Collective.
  [[nodiscard]] MetricSums over_all_ranks(Context& context) const {
    const Span span("trainer", "wait for metrics");
    const MpiCall call(context, "adding up metrics");
    call.agree();
    const auto decode = [](const std::string& bytes) { return MetricSums{decode_value<decltype(sums)>(bytes)}; };
    MetricSums total;
    for (const std::string& part : call.group().gather(encode_value(sums), 0)) total.add(decode(part));
    return decode(call.broadcast(encode_value(total.sums)));
  }
};
inline void to_json(nlohmann::json& json, const MetricSums& all) { json = all.sums; }
inline void from_json(const nlohmann::json& json, MetricSums& all) { json.get_to(all.sums); }

/// Throws "<asked> '<name>', but the metrics are ..." if there is no such one. All ranks must have the same.
inline double required_metric(const Metrics& metrics, const std::string& name, const char* asked) {
  if (metrics.contains(name)) return metrics.at(name);
  std::string names;
  for (const auto& metric : metrics) names += concat(names.empty() ? "" : ", ", metric.first);
  throw CollectiveError(concat(asked, " '", name, "', but the metrics are ", names));
}

struct MetricRecord {
  std::string kind{};  ///< "steps", "epoch" or "evaluation"
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t samples = 0;
  Metrics metrics{};
  std::optional<double> learning_rate{};
  std::optional<double> samples_per_second{};
  std::optional<TimeShares> time{};
  std::optional<double> seconds_left{};

  /// What Trainer::on_report() gets.
  [[nodiscard]] Metrics all_values() const {
    Metrics values = metrics;
    if (learning_rate) values["learning_rate"] = *learning_rate;
    if (samples_per_second) values["samples_per_second"] = *samples_per_second;
    if (!time) return values;
    for (const auto& [name, share] : time->shares.named()) values[concat("time_shares/", name)] = share;
    return values;
  }
};

/// Does nothing but on rank 0.
class MetricLog : NonCopyable {
 public:
  MetricLog(Context& context, const fs::path& file) : context_(context) {
    if (file.empty() || !context.topology.is_global_master()) return;
    file_ = std::make_shared<LineFile>(file);
    context.at_end.emplace_back([weak = std::weak_ptr(file_), log = context.log] { finish(weak.lock(), log); });
  }
  ~MetricLog() { finish(file_, context_.log); }

  void write(const MetricRecord& record) const {
    if (!context_.topology.is_global_master()) return;
    std::string text = record.kind == "steps"   ? concat("epoch ", record.epoch, ", step ", record.step, ':')
                       : record.kind == "epoch" ? concat("epoch ", record.epoch, " ends at step ", record.step, ':')
                                                : concat("evaluated ", counted(record.samples, "sample"), ':');
    for (const auto& [name, value] : record.metrics) text += concat(' ', name, ' ', brief(value), ',');
    nlohmann::ordered_json line = {{"time", timestamp(std::chrono::system_clock::now())},
                                   {"kind", record.kind},
                                   {"epoch", record.epoch},
                                   {"step", record.step},
                                   {"samples", record.samples},
                                   {"metrics", record.metrics}};
    if (record.learning_rate) {
      text += concat(" learning rate ", brief(*record.learning_rate), ',');
      line["learning_rate"] = *record.learning_rate;
    }
    if (record.samples_per_second) {
      text += concat(' ', fixed(*record.samples_per_second, 0), " samples/s,");
      line["samples_per_second"] = *record.samples_per_second;
    }
    text.pop_back();
    if (record.time) {
      text += "; " + describe_shares(*record.time);
      for (const auto& [name, share] : record.time->shares.named()) line["time_shares"][name] = share;
      if (const auto& slowest = record.time->slowest) {
        line["slowest"] = {{"rank", slowest->place.rank}, {"host", slowest->place.hostname}};
      }
    }
    if (record.seconds_left) {
      if (*record.seconds_left > 0) text += concat("; ", human_seconds(*record.seconds_left), " left");
      line["seconds_left"] = *record.seconds_left;
    }
    context_.log.write(LogLevel::info, text);
    if (file_) file_->append(line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n');
  }

 private:
  static std::string brief(double value) {
    std::array<char, 32> digits{};
    char* const first = digits.data();
    return {first, std::to_chars(first, first + digits.size(), value, std::chars_format::general, 4).ptr};
  }

  static void finish(const std::shared_ptr<LineFile>& file, const LogSink& log) {
    if (const auto problem = file ? file->finish(Seconds(5)) : std::nullopt) log.write(LogLevel::warning, *problem);
  }

  Context& context_;
  std::shared_ptr<LineFile> file_;
};

}  // namespace ddpnode::detail
