// All-reduce between nodes, from point-to-point messages. The ranks form a grid. Along each of its dimensions in
// turn they swap parts and each reduces one; then the results travel back the same way. In a grid of N ranks, each
// sends 2(N-1)/N of the data, which is the least possible, and every element is summed in the same order.
//
// A line of many ranks would mean many tiny messages. So where N has a large prime factor, the last few ranks stay
// outside the grid. Each is an extra rank of one line: it sends its parts and gets the results, but reduces nothing.
#pragma once

#include <ddpnode/detail/mpi/comm.hpp>
#include <ddpnode/detail/transport/combine.hpp>
#include <numeric>
#include <vector>

namespace ddpnode::detail {

/// One line of the grid.
struct GridLine {
  std::vector<int> ranks;   ///< in order, with the extra ranks last
  std::size_t members = 0;  ///< how many of them reduce a part
  std::size_t own = 0;      ///< this rank's index among them
  /// Member i reduces from bounds[i] to bounds[i + 1], where bounds.back() stands for the whole.
  std::vector<std::size_t> bounds{0};

  /// The part that the line's rank number `index` reduces.
  [[nodiscard]] Elements share_of(const Elements& elements, std::size_t index) const {
    if (index >= members) return {elements.data, 0, elements.type};
    return elements.span(bounds[index], bounds[index + 1], bounds.back());
  }
};

/// The lengths of the lines of the largest grid that has at most `size` ranks and no line above `longest`.
inline std::vector<int> grid_shape(int size, int longest) {
  std::vector<int> lengths;
  int rest = size;
  for (int length = longest; length > 1; --length) {
    for (; rest % length == 0; rest /= length) lengths.push_back(length);
  }
  return rest == 1 ? lengths : grid_shape(size - 1, longest);
}

/// The lines through `rank`, one per dimension. An extra rank has only the first. Each member's share is in proportion
/// to its element of `weights`, if there are any.
inline std::vector<GridLine> plan_grid(int size, int rank, int longest = 16,
                                       const std::vector<std::size_t>& weights = {}) {
  const std::vector<int> shape = grid_shape(size, longest);
  const int members = std::accumulate(shape.begin(), shape.end(), 1, std::multiplies());
  const bool is_extra = rank >= members;
  const auto line_of = [&](int extra) { return (extra - members) * shape.front() % members; };  // a line's first rank
  const int anchor = is_extra ? line_of(rank) : rank;

  std::vector<GridLine> lines;
  for (int stride = 1; const int length : shape) {
    const int first = anchor - anchor / stride % length * stride;
    GridLine& line = lines.emplace_back(GridLine{{}, static_cast<std::size_t>(length)});
    for (int index = 0; index < length; ++index) {
      line.ranks.push_back(first + index * stride);
      std::size_t& bound = line.bounds.emplace_back(line.bounds.back());
      // Later dimensions divide this member's part among these ranks.
      for (int owner = line.ranks.back() % (stride * length); owner < members; owner += stride * length) {
        bound += weights.empty() ? 1 : weights[static_cast<std::size_t>(owner)];
      }
    }
    for (int extra = members; stride == 1 && extra < size; ++extra) {
      if (line_of(extra) == first) line.ranks.push_back(extra);
    }
    line.own = static_cast<std::size_t>(std::ranges::find(line.ranks, rank) - line.ranks.begin());
    if (is_extra) break;
    stride *= length;
  }
  return lines;
}

/// What is left to the rank with these lines after the first half of a reduction.
inline Elements share_in(const std::vector<GridLine>& grid, Elements elements) {
  for (const GridLine& line : grid) elements = line.share_of(elements, line.own);
  return elements;
}

/// Reduces one piece at a time, in place. Several of these overlap on one communicator. Not thread-safe.
class NetworkReduction {
 public:
  /// All ranks give the same `longest_message`, in bytes.
  NetworkReduction(const Comm& comm, std::vector<GridLine> grid, std::size_t longest_message)
      : comm_(comm.get()), grid_(std::move(grid)), longest_message_(longest_message) {}

  /// All ranks give the same piece the same `serial`. With `compress`, floats and doubles travel as bfloat16.
  void start(const Elements& elements, Collective collective, Combination how, bool compress, std::uint64_t serial) {
    elements_ = elements;
    how_ = how;
    first_tag_ = static_cast<int>(serial % 1024) * 32;  // MPI promises tags up to 32767
    shares_.assign(1, elements);
    if (compress && (elements.type == c10::kFloat || elements.type == c10::kDouble)) {
      compressed_.resize(std::max(compressed_.size(), elements.count * sizeof(c10::BFloat16)));
      shares_.front() = {compressed_.data(), elements.count, c10::kBFloat16};
      convert(elements, shares_.front());
    }
    for (const GridLine& line : grid_) shares_.push_back(line.share_of(shares_.back(), line.own));
    round_ = collective == Collective::gather ? grid_.size() : 0;
    end_round_ = (collective == Collective::scatter ? 1 : 2) * grid_.size();
    running_ = true;
    begin_round();
  }

  /// True if a round ended.
  bool poll() {
    if (!running_) return false;
    int complete = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &complete, MPI_STATUSES_IGNORE),
              "MPI_Testall");
    if (complete == 0) return false;
    if (round_ < grid_.size()) {
      const Elements& own = shares_[round_ + 1];
      combine(sources_, std::span(&own.data, 1), own.count, own.type, how_);
    }
    running_ = ++round_ < end_round_;
    if (running_) {
      begin_round();
    } else if (shares_.front().type != elements_.type) {
      const bool scattered = end_round_ == grid_.size();
      convert(scattered ? shares_.back() : shares_.front(), scattered ? share_in(grid_, elements_) : elements_);
    }
    return true;
  }

  [[nodiscard]] bool running() const { return running_; }

 private:
  void begin_round() {
    const bool reducing = round_ < grid_.size();
    const std::size_t dimension = reducing ? round_ : 2 * grid_.size() - 1 - round_;
    tag_ = first_tag_ + 2 * static_cast<int>(dimension) + (reducing ? 0 : 1);
    const GridLine& line = grid_[dimension];
    const std::size_t length = line.ranks.size();
    const Elements& own = shares_[dimension + 1];
    incoming_.resize(std::max(incoming_.size(), (length - 1) * own.bytes()));
    sources_.assign(length, own.data);
    requests_.clear();
    for (std::size_t distance = 1; distance < length; ++distance) {  // so that not all begin with the same peer
      const std::size_t peer = (line.own + distance) % length;
      const Elements theirs = line.share_of(shares_[dimension], peer);
      sources_[peer] = incoming_.data() + (distance - 1) * own.bytes();
      const Elements arriving = reducing ? Elements{sources_[peer], own.count, own.type} : theirs;
      start_message(MPI_Irecv, "MPI_Irecv", arriving, line.ranks[peer]);
      start_message(MPI_Isend, "MPI_Isend", reducing ? theirs : own, line.ranks[peer]);
    }
  }

  template <class Start>
  void start_message(Start start, const char* name, const Elements& elements, int rank) {
    for (std::size_t done = 0; done < elements.bytes(); done += longest_message_) {
      const auto bytes = static_cast<int>(std::min(elements.bytes() - done, longest_message_));
      check_mpi(start(elements.data + done, bytes, MPI_BYTE, rank, tag_, comm_, &requests_.emplace_back()), name);
    }
  }

  MPI_Comm comm_;
  std::vector<GridLine> grid_;
  std::size_t longest_message_;
  Elements elements_;
  Combination how_ = Combination::sum;
  int first_tag_ = 0;
  int tag_ = 0;
  std::size_t round_ = 0;
  std::size_t end_round_ = 0;
  bool running_ = false;
  std::vector<Elements> shares_;  // what this rank reduces: the whole, then less after each dimension
  std::vector<char> compressed_;
  std::vector<char> incoming_;
  std::vector<char*> sources_;
  std::vector<MPI_Request> requests_;
};

}  // namespace ddpnode::detail
