// Score with a packed ldangram model. It follows data_specs/packed.md, and needs only POSIX.
//
//   const ldangram::Model model("model.ldangram");
//   ldangram::Document document(model);
//   ldangram::State state = model.begin_sentence();
//   double log10 = document.score(state, model.index("word"), state);
//   document.commit(chosen_words);
//
// Threads can share a Model, and a Document too until one of them commits.
// It is C++17, and keeps to what C++11 also has, since Moses builds with that.

#ifndef LDANGRAM_HPP
#define LDANGRAM_HPP

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a packed file is little-endian");

namespace ldangram {

using Word = std::uint32_t;
constexpr Word kBegin = 0, kEnd = 1, kUnknown = 2;
constexpr unsigned kMaxOrder = 10;

// This reader neither tokenises nor lowers. kPrepared says that the caller has done whatever the
// model's --tokenize, --lowercase or --tokenizer does. With kRaw, such a model is refused.
enum class Text { kRaw, kPrepared };

// A file that cannot be read, is damaged, is of a newer format, or needs prepared text.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The last words, as far as the model knows them. Equal states score every word alike.
struct State {
  std::uint32_t length = 0;
  std::uint32_t rows[kMaxOrder - 1] = {};  // of the last word, the last two, and so on

  // The longest history has a number of its own, which settles the others.
  std::size_t hash() const { return length ? rows[length - 1] + std::size_t{1} : 0; }
  bool operator==(const State& other) const { return hash() == other.hash(); }
  bool operator!=(const State& other) const { return hash() != other.hash(); }
};

namespace detail {

using Row = std::uint64_t;
constexpr Row kNone = ~Row{0};
constexpr unsigned kFirstVersion = 2, kVersion = 3;
constexpr unsigned kCodes = 256, kFeatures = 8, kMostUnstored = 32, kLanes = 4;
constexpr unsigned kMostRates = 15, kMostTopics = 4096;
constexpr float kLeanUnit = 1.0f / 65535;

template <class T>
T read(const std::uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline Row read_bits(const std::uint8_t* data, Row first, Row width) {
  return read<Row>(data + first / 8) >> first % 8 & ((Row{1} << width) - 1);
}

inline Row count_bits(Row bits) {  // Without a flag for the processor, the builtin is a call.
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// zlib's CRC-32, sixteen bytes at a time.
inline std::uint32_t crc32(const std::uint8_t* bytes, std::size_t size) {
  std::vector<std::array<std::uint32_t, 256>> table(16);
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& shifted : table) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xedb88320;
      shifted[byte] = crc;
    }
  }
  std::uint32_t crc = ~0u;
  for (; size >= 16; bytes += 16, size -= 16) {
    const Row low = read<Row>(bytes) ^ crc, high = read<Row>(bytes + 8);
    crc = 0;
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; ++i) {
      crc ^= table[15 - i][low >> 8 * i & 255] ^ table[7 - i][high >> 8 * i & 255];
    }
  }
  for (; size; ++bytes, --size) crc = crc >> 8 ^ table[0][(crc ^ *bytes) & 255];
  return ~crc;
}

template <class T>
struct Section {
  const T* data = nullptr;
  Row rows = 0, columns = 1;

  const T& operator[](Row index) const { return data[index]; }
  const T* row(Row index) const { return data + index * columns; }
  bool is(Row wanted_rows, Row wanted_columns = 1) const {
    return rows == wanted_rows && columns == wanted_columns;
  }
};

// The mapped file, with its checksum checked, and its sections by name.
class File {
 public:
  explicit File(const std::string& path) : path_(path) {
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) throw Error(path + ": " + std::strerror(errno));
    struct stat facts;
    const bool is_file = ::fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode);
    const std::size_t size = is_file ? static_cast<std::size_t>(facts.st_size) : 0;
    void* mapped = size ? ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0) : nullptr;
    const int cause = errno;
    ::close(descriptor);
    if (mapped == MAP_FAILED) throw Error(path + ": " + std::strerror(cause));
    if (mapped) map_.reset(mapped, [size](void* start) { ::munmap(start, size); });
#ifdef MADV_HUGEPAGE
    if (mapped) ::madvise(mapped, size, MADV_HUGEPAGE);  // Random reads are quicker, if it agrees.
#endif
    bytes_ = static_cast<const std::uint8_t*>(mapped), size_ = size;

    if (size < 8 || std::memcmp(bytes_, "\x89LDANGR\n", 8) != 0) {
      throw Error(path + " is not a packed model; make one with ldangram pack");
    }
    require(size >= 64, "is truncated");
    const std::uint32_t version = read<std::uint32_t>(bytes_ + 8);
    if (version > kVersion) {
      throw Error(path + " has format version " + std::to_string(version) + "; upgrade ldangram");
    }
    require(read<Row>(bytes_ + 16) == size, "is truncated, or has bytes added");
    const std::uint32_t crc = read<std::uint32_t>(bytes_ + 12);
    require(version >= kFirstVersion && crc == crc32(bytes_ + 16, size - 16), "fails its checksum");
    require(read<Row>(bytes_ + 24) < size / 64);
  }

  void require(bool holds, const char* fault = "breaks the rules of the format") const {
    if (!holds) throw Error(path_ + " " + fault + "; restore it, or pack the model again");
  }

  // The entry for a section of that name and type, or null.
  const std::uint8_t* entry(const char* name, const char* type) const {
    for (Row i = 1; i <= read<Row>(bytes_ + 24); ++i) {
      const char* text = reinterpret_cast<const char*>(bytes_ + 64 * i);
      if (!std::strncmp(text, name, 32) && !std::strncmp(text + 32, type, 8))
        return bytes_ + 64 * i;
    }
    return nullptr;
  }

  template <class T>
  void open(const char* name, const char* type, Section<T>& section) const {
    const std::uint8_t* found = entry(name, type);
    require(found != nullptr);
    const Row first = read<Row>(found + 40);
    section.rows = read<Row>(found + 48);
    section.columns = std::max(read<std::uint32_t>(found + 56), 1u);
    require(first % 64 == 0 && first <= size_ && read<std::uint32_t>(found + 60) == 0);
    require(section.rows <= (size_ - first) / sizeof(T) / section.columns);
    section.data = reinterpret_cast<const T*>(bytes_ + first);
  }

 private:
  std::string path_;
  std::shared_ptr<void> map_;
  const std::uint8_t* bytes_ = nullptr;
  std::size_t size_ = 0;
};

// Throws if the manifest's settings say that the model changes text before it looks words up.
inline void check_takes_raw_text(const File& file, const std::string& path) {
  Section<char> manifest;
  file.open("manifest", "u1", manifest);
  std::string json(manifest.data, manifest.rows), options;
  json.erase(std::remove(json.begin(), json.end(), ' '), json.end());
  if (json.find("\"tokenize\":true") != json.npos) options += " --tokenize";
  if (json.find("\"lowercase\":true") != json.npos) options += " --lowercase";
  if (json.find("\"tokenizer\":\"") != json.npos) options += " --tokenizer";
  if (options.empty()) return;
  throw Error(path + " was made with" + options + ", which this reader does not apply; split and " +
              "case the words likewise, and say so with Text::kPrepared, score --prepared, " +
              "or prepared=true in moses.ini");
}

// Words by their spelling, through a hash table that is built as the file opens.
class Vocabulary {
 public:
  explicit Vocabulary(const File& file) {
    file.open("vocabulary/text", "u1", text_);
    file.open("vocabulary/offsets", "i4", offsets_);
    file.open("vocabulary/ids", "i4", ids_);
    file.require(size() > kUnknown && size() < Row{1} << 31 && offsets_.is(size() + 1));
    file.require(offsets_[0] == 0 && offsets_[size()] <= text_.rows);
    for (Row i = 0; i < size(); ++i)
      file.require(offsets_[i] < offsets_[i + 1] && ids_[i] < size());
    Row slots = 4;
    while (slots < 2 * size()) slots *= 2;
    slots_.assign(slots, Slot{0, 0, kUnknown});
    for (Row i = 0; i < size(); ++i) {
      const Slot word{offsets_[i], offsets_[i + 1] - offsets_[i], ids_[i]};
      slots_[find(text_.data + word.start, word.length)] = word;
    }
  }

  Row size() const { return ids_.rows; }
  Word index(const char* word, std::size_t length) const { return slots_[find(word, length)].id; }

 private:
  struct Slot {
    std::uint32_t start, length, id;
  };

  // The word's slot, or the empty one where it would go.
  std::size_t find(const char* word, std::size_t length) const {
    Row hash = length;
    for (std::size_t i = 0; i < length; ++i) {
      hash = (hash ^ static_cast<unsigned char>(word[i])) * 0x2545f4914f6cdd1d;
    }
    for (hash >>= 32;; ++hash) {
      const Slot& slot = slots_[hash & (slots_.size() - 1)];
      const bool is_it =
          slot.length == length && !std::memcmp(text_.data + slot.start, word, length);
      if (is_it || !slot.length) return hash & (slots_.size() - 1);
    }
  }

  Section<char> text_;
  Section<std::uint32_t> offsets_, ids_;
  std::vector<Slot> slots_;
};

struct Range {
  Row first, last;
};

// The n-grams, and P(w | h) = mass(h w) + backoff(h) · P(w | h').
class Trie {
 public:
  Trie(const File& file, Row vocabulary_size) {
    Section<Row> sizes;
    file.open("packed/sizes", "i8", sizes);
    file.open("packed/words", "u1", words_);
    file.open("packed/offset_heads", "u4", heads_);
    file.open("packed/offsets", "u1", offsets_);
    file.open("packed/unigrams", "f4", unigrams_);
    file.open("packed/masses", "u1", masses_);
    file.open("packed/mass_book", "f4", mass_book_);
    file.open("packed/backoffs", "u1", backoffs_);
    file.open("packed/backoff_book", "f4", backoff_book_);
    file.require(sizes.rows >= 1 && sizes.rows <= kMaxOrder && sizes[0] == vocabulary_size);
    order_ = static_cast<unsigned>(sizes.rows);
    for (unsigned n = 0; n < order_; ++n) {
      file.require(sizes[n] < (Row{1} << 32) - starts_[n]);
      starts_[n + 1] = starts_[n] + sizes[n];
    }
    while (Row{1} << width_ < vocabulary_size) ++width_;
    file.require(unigrams_.is(vocabulary_size) && masses_.is(rows()) && backoffs_.is(histories()));
    file.require(mass_book_.is(order_, kCodes) && backoff_book_.is(order_, kCodes));
    file.require(words_.rows >= (rows() * width_ + 7) / 8 + 8 &&
                 heads_.is(histories() / 64 + 2, 2));
    for (Row group = 0; group + 1 < heads_.rows; ++group) {
      file.require(Row{heads_.row(group + 1)[1]} - heads_.row(group)[1] <= 32);
    }
    file.require(offsets_.rows >= Row{8} * heads_.row(heads_.rows - 1)[1] + 8);
    bool holds = true;
    for (Row row = 0; row < rows(); ++row) holds &= word(row) < vocabulary_size;
    for (Row row = 0; row < histories(); ++row) holds &= offset(row) <= offset(row + 1);
    for (unsigned n = 0; n < order_; ++n) holds &= offset(starts_[n]) == starts_[n + 1];
    file.require(holds);
  }

  unsigned order() const { return order_; }
  Row rows() const { return starts_[order_]; }
  Row histories() const { return starts_[order_ - 1]; }
  Word word(Row row) const {
    return static_cast<Word>(read_bits(words_.data, row * width_, width_));
  }
  float unigram(Row word) const { return unigrams_[word]; }
  float mass(unsigned n, Row row) const { return mass_book_.row(n)[masses_[row]]; }
  float backoff(unsigned n, Row row) const { return backoff_book_.row(n)[backoffs_[row]]; }
  Range successors(Row history) const { return Range{offset(history), offset(history + 1)}; }

  Row find(Range range, Word wanted) const {
    // Successors are distinct and ascend, so a common word is among the first few.
    Row size = std::min(range.last - range.first, wanted + Row{1}), row = range.first;
    if (!size) return kNone;
    for (Row half; (half = size / 2) != 0; size -= half) {
      __builtin_prefetch(words_.data + (row + half / 2) * width_ / 8);
      __builtin_prefetch(words_.data + (row + half + half / 2) * width_ / 8);
      row += word(row + half) <= wanted ? half : 0;
    }
    return word(row) == wanted ? row : kNone;
  }

  // As `find`, for ascending words. The searches go in step, so their cache misses overlap.
  void find_all(Range range, const Word* wanted, Row count, Row* rows) const {
    Row size = count ? std::min(range.last - range.first, wanted[count - 1] + Row{1}) : 0;
    std::fill(rows, rows + count, size ? range.first : kNone);
    if (!size) return;
    for (Row half; (half = size / 2) != 0; size -= half) {
      for (Row i = 0; i < count; ++i) rows[i] += word(rows[i] + half) <= wanted[i] ? half : 0;
    }
    for (Row i = 0; i < count; ++i) rows[i] = word(rows[i]) == wanted[i] ? rows[i] : kNone;
  }

  void prefetch_successors(Range range) const {
    const Row middle = (range.first + range.last) / 2;
    __builtin_prefetch(words_.data + middle * width_ / 8);
    __builtin_prefetch(masses_.data + middle);
  }

  void prefetch_history(Row row) const {
    __builtin_prefetch(offsets_.data + Row{8} * heads_.row(row / 64)[1]);
    __builtin_prefetch(backoffs_.data + row);
  }

 private:
  Row offset(Row history) const {
    const std::uint32_t* head = heads_.row(history / 64);
    const Row width = head[3] - head[1];
    return head[0] + read_bits(offsets_.data, Row{64} * head[1] + history % 64 * width, width);
  }

  unsigned order_ = 0;
  Row width_ = 0, starts_[kMaxOrder + 1] = {};
  Section<std::uint8_t> words_, offsets_, masses_, backoffs_;
  Section<std::uint32_t> heads_;
  Section<float> unigrams_, mass_book_, backoff_book_;
};

// Some rows are marked, and each of those has the number of marked ones before it.
class Marks {
 public:
  // Returns how many there are.
  Row open(const File& file, const char* name, Row rows) {
    file.open(name, "u4", groups_);
    file.require(groups_.is(rows / 64 + 1, 3));
    Row total = 0;
    for (Row group = 0; group < groups_.rows; total += count_bits(bits(group++))) {
      file.require(groups_.row(group)[2] == total);
    }
    return total;
  }

  Row operator[](Row row) const {
    const Row up_to_it = bits(row / 64) << (63 - row % 64);
    return up_to_it >> 63 ? groups_.row(row / 64)[2] + count_bits(up_to_it) - 1 : kNone;
  }

  void prefetch(Row row) const { __builtin_prefetch(groups_.row(row / 64) + 1); }

 private:
  Row bits(Row group) const { return groups_[3 * group] | Row{groups_[3 * group + 1]} << 32; }

  Section<std::uint32_t> groups_;
};

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

struct Topics {
  Topics(const File& file, const Trie& trie, Row vocabulary_size) {
    if (!file.entry("packed-topics/leans", "u1")) return;
    Section<float> unit;
    Section<double> shares;
    file.open("packed-topics/leans", "u1", leans);
    file.open("packed-topics/corrections", "i2", corrections);
    file.open("packed-topics/correction_unit", "f4", unit);
    file.open("topics/shares", "f8", shares);
    file.open("topics/base", "f8", base);
    file.open("gate/rates", "f4", rates);
    file.open("gate/topics", "f4", gate);
    count = leans.columns;
    file.require(count <= kMostTopics && shares.is(count) && base.is(count) && unit.is(1));
    file.require(leans.rows == has_lean.open(file, "packed-topics/has_lean", trie.rows()));
    const Row stored = has_correction.open(file, "packed-topics/has_correction", trie.histories());
    file.require(corrections.is(stored, count) &&
                 has_lean[vocabulary_size - 1] == vocabulary_size - 1);
    file.require(rates.rows <= kMostRates && rates.columns == 2 &&
                 gate.is(kFeatures, rates.rows + 1));
    correction_unit = unit[0];
    for (Row z = 0; z < count; ++z) scales.push_back(1 / static_cast<float>(shares[z]));
    for (unsigned root = 0; root < kCodes; ++root)
      squares[root] = Lanes{} + static_cast<float>(root * root);
  }

  Row count = 1;
  Marks has_lean, has_correction;
  Section<std::uint8_t> leans;
  Section<std::int16_t> corrections;
  float correction_unit = 0;
  std::vector<float> scales;  // 1 / each topic's share of the corpus
  Lanes squares[kCodes];      // a lean from its root, in every lane
  Section<double> base;
  Section<float> rates, gate;
};

// One word's n-grams: [n] is the one of n + 1 words, and its history has n.
struct Found {
  unsigned length;
  Row rows[kMaxOrder];
  Range successors[kMaxOrder];  // of the histories
  double baseline;
};

}  // namespace detail

class Model {
 public:
  explicit Model(const std::string& path, Text text = Text::kRaw)
      : file_(path),
        vocabulary_(file_),
        trie_(file_, vocabulary_.size()),
        topics_(file_, trie_, vocabulary_.size()) {
    if (text == Text::kRaw) detail::check_takes_raw_text(file_, path);
  }

  unsigned order() const { return trie_.order(); }
  std::size_t topics() const { return topics_.count; }
  std::size_t vocabulary_size() const { return vocabulary_.size(); }

  // kUnknown for a word that it lacks. Words are taken as they are, with no change of case.
  Word index(const char* word, std::size_t length) const { return vocabulary_.index(word, length); }
  Word index(const std::string& word) const { return index(word.data(), word.size()); }

  State null_context() const { return State(); }
  State begin_sentence() const {
    State state;
    state.length = order() > 1, state.rows[0] = kBegin;
    return state;
  }

  // log10 P(word | in) with no topics. `out` may be `in`. After kEnd, it begins a sentence.
  double score(const State& in, Word word, State& out) const {
    const detail::Found found = find(in, word);
    follow(found, out);
    return log10_of(found.baseline);
  }

 private:
  friend class Document;

  static double log10_of(double probability) {
    return std::log(std::max(probability, 1e-99)) * 0.4342944819032518;
  }

  detail::Found find(const State& in, Word word) const {
    if (word >= vocabulary_.size()) word = kUnknown;
    detail::Found found;
    found.length = 1, found.rows[0] = word, found.baseline = trie_.unigram(word);
    for (unsigned n = 1; n <= in.length; ++n)
      found.successors[n] = trie_.successors(in.rows[n - 1]);
    for (unsigned n = 2; n <= in.length; ++n) trie_.prefetch_successors(found.successors[n]);
    if (order() > 1) trie_.prefetch_history(word);
    for (unsigned n = 1; n <= in.length; ++n) {
      found.baseline *= trie_.backoff(n - 1, in.rows[n - 1]);
      if (found.length < n) continue;  // No suffix, so no n-gram.
      found.rows[n] = trie_.find(found.successors[n], word);
      if (found.rows[n] == detail::kNone) continue;
      if (n + 1 < order()) trie_.prefetch_history(found.rows[n]);
      found.baseline += trie_.mass(n, found.rows[n]), ++found.length;
    }
    return found;
  }

  void follow(const detail::Found& found, State& out) const {
    if (found.rows[0] == kEnd) {
      out = begin_sentence();
      return;
    }
    out.length = std::min(found.length, order() - 1);
    for (unsigned n = 0; n < out.length; ++n)
      out.rows[n] = static_cast<std::uint32_t>(found.rows[n]);
  }

  detail::File file_;
  detail::Vocabulary vocabulary_;
  detail::Trie trie_;
  detail::Topics topics_;
};

// A document's topics. They stay fixed while a sentence is scored, and move on when one is
// committed. It is small, and can be copied. Its model must outlive it.
class Document {
 public:
  explicit Document(const Model& model) : model_(&model) {
    for (Row first = 0; first < topics().rates.rows; first += detail::kLanes) {
      Rates rates{Lanes{1, 1, 1, 1}, Lanes{}, Lanes{}, {}};
      for (Row lane = 0; lane < detail::kLanes && first + lane < topics().rates.rows; ++lane) {
        rates.priors[lane] = topics().rates.row(first + lane)[0];
        rates.decays[lane] = topics().rates.row(first + lane)[1];
      }
      rates.u.assign(topics().count, rates.priors);
      rates_.push_back(rates);
    }
    set_empty_norms();
  }

  // log10 P(word | in, the document so far). Otherwise it is as Model::score.
  double score(const State& in, Word word, State& out) const {
    if (rates_.empty()) return model_->score(in, word, out);
    prefetch_topics(in, word);
    const detail::Found found = model_->find(in, word);
    for (unsigned n = 1; n < found.length; ++n) topics().has_lean.prefetch(found.rows[n]);
    const double probability = found.baseline * gain(in, found);
    model_->follow(found, out);
    for (unsigned n = 0; n < out.length; ++n) topics().has_correction.prefetch(out.rows[n]);
    return Model::log10_of(probability);
  }

  // Add a sentence's words, without <s> and </s>.
  void commit(const std::vector<Word>& words) {
    State state = model_->begin_sentence();
    for (std::size_t t = 0; !rates_.empty() && t <= words.size(); ++t) {
      // After a history with no stored correction, no n-gram has a lean of its own.
      const bool is_longest = state.length && state.length + 1 == model_->order();
      if (is_longest && topics().has_correction[state.rows[state.length - 1]] == detail::kNone)
        --state.length;
      const detail::Found found = model_->find(state, t < words.size() ? words[t] : kEnd);
      for (Rates& rates : rates_) learn(rates, lean_of(found));
      model_->follow(found, state);
    }
    set_empty_norms();
  }

 private:
  using Row = detail::Row;
  using Lanes = detail::Lanes;

  const detail::Topics& topics() const { return model_->topics_; }
  const detail::Trie& trie() const { return model_->trie_; }

  // Up to four rates (s, λ), with a lane for each.
  struct Rates {
    Lanes priors, decays;
    Lanes empty_norm;      // u · Z of the empty history
    std::vector<Lanes> u;  // for each topic, g / share + s
  };

  // These loads then overlap with the search for the word.
  void prefetch_topics(const State& in, Word word) const {
    if (word < model_->vocabulary_size()) __builtin_prefetch(topics().leans.row(word));
    for (unsigned n = 0; n < in.length; ++n) {
      const Row stored = topics().has_correction[in.rows[n]];
      if (stored == detail::kNone) continue;
      __builtin_prefetch(topics().corrections.row(stored));
      __builtin_prefetch(topics().corrections.row(stored) + topics().count - 1);
    }
  }

  void set_empty_norms() {
    for (Rates& rates : rates_) {
      rates.empty_norm = Lanes{};
      for (Row z = 0; z < topics().count; ++z) {
        rates.empty_norm += rates.u[z] * static_cast<float>(topics().base[z]);
      }
    }
  }

  // g ← λ · g + q, where q ∝ u · lean.
  void learn(Rates& rates, const std::uint8_t* roots) const {
    const Lanes inverse = 1 / dot(rates, roots), decays = rates.decays;
    const Lanes refill = rates.priors * (1 - decays);
    for (Row z = 0; z < topics().count; ++z) {
      rates.u[z] =
          rates.u[z] * (decays + inverse * (square(roots[z]) * topics().scales[z])) + refill;
    }
  }

  Lanes square(std::uint8_t root) const { return topics().squares[root]; }

  // u · a lean, given its roots.
  Lanes dot(const Rates& rates, const std::uint8_t* roots) const {
    const Lanes* u = rates.u.data();
    Lanes even{}, odd{};
    Row z = 0;
    for (; z + 1 < rates.u.size(); z += 2) {
      even += u[z] * square(roots[z]), odd += u[z + 1] * square(roots[z + 1]);
    }
    return even + (z < rates.u.size() ? odd + u[z] * square(roots[z]) : odd);
  }

  // u · a correction, whose roots have signs.
  static Lanes dot(const Rates& rates, const std::int16_t* roots) {
    using Shorts = std::int16_t __attribute__((vector_size(detail::kLanes * 2)));
    using Bits = std::int32_t __attribute__((vector_size(sizeof(Lanes))));
    const Lanes* u = rates.u.data();
    Lanes total{};
    Row z = 0;
    for (; z + detail::kLanes <= rates.u.size(); z += detail::kLanes) {
      Shorts some;
      std::memcpy(&some, roots + z, sizeof some);
      Lanes x = __builtin_convertvector(__builtin_convertvector(some, Bits), Lanes);
      x *= reinterpret_cast<Lanes>(reinterpret_cast<Bits>(x) & 0x7fffffff);  // |x|
      total += (u[z] * x[0] + u[z + 1] * x[1]) + (u[z + 2] * x[2] + u[z + 3] * x[3]);
    }
    for (; z < rates.u.size(); ++z)
      total += u[z] * static_cast<float>(roots[z] * std::abs(roots[z]));
    return total;
  }

  // That of the longest n-gram which has one.
  const std::uint8_t* lean_of(const detail::Found& found) const {
    for (unsigned n = found.length - 1; n > 0; --n) {
      const Row lean = topics().has_lean[found.rows[n]];
      if (lean != detail::kNone) return topics().leans.row(lean);
    }
    return topics().leans.row(found.rows[0]);
  }

  // The leans that `words` borrow after the history of n words: their longest suffixes' own.
  void borrow_leans(const detail::Found& found, unsigned n, const Word* words, Row count,
                    Row* leans) const {
    std::copy(words, words + count, leans);
    for (unsigned shorter = 1; shorter < n; ++shorter) {
      Row rows[detail::kMostUnstored];
      trie().find_all(found.successors[shorter], words, count, rows);
      for (Row i = 0; i < count; ++i) {
        const Row lean = rows[i] == detail::kNone ? rows[i] : topics().has_lean[rows[i]];
        leans[i] = lean == detail::kNone ? leans[i] : lean;
      }
    }
  }

  // u · Z(h), by Z(h) = backoff(h) · Z(h') + correction(h).
  Lanes norm(const Rates& rates, const State& in, const detail::Found& found) const {
    Lanes total = rates.empty_norm;
    for (unsigned n = 1; n <= in.length; ++n) {
      total *= trie().backoff(n - 1, in.rows[n - 1]);
      const Row stored = topics().has_correction[in.rows[n - 1]], first = found.successors[n].first;
      if (stored != detail::kNone) {
        total += dot(rates, topics().corrections.row(stored)) * topics().correction_unit;
        continue;
      }
      const Row count = std::min(found.successors[n].last - first, Row{detail::kMostUnstored});
      Word words[detail::kMostUnstored];
      Row leans[detail::kMostUnstored];
      for (Row i = 0; i < count; ++i) {
        words[i] = trie().word(first + i);
        __builtin_prefetch(topics().leans.row(words[i]));
      }
      borrow_leans(found, n, words, count, leans);
      for (Row i = 0; i < count; ++i) __builtin_prefetch(topics().leans.row(leans[i]));
      for (Row i = 0; i < count; ++i) {
        const float mass = trie().mass(n, first + i) * detail::kLeanUnit;
        total += dot(rates, topics().leans.row(leans[i])) * mass;
      }
    }
    return total;
  }

  std::array<float, detail::kFeatures> features(const State& in, const detail::Found& found) const {
    std::array<float, detail::kFeatures> x{{1}};
    for (unsigned n = 1; n <= std::min(in.length, 2u); ++n) {
      const Row successors = found.successors[n].last - found.successors[n].first;
      x[3 * n - 2] = 1;
      x[3 * n - 1] = std::log(std::max(trie().backoff(n - 1, in.rows[n - 1]), 1e-9f));
      x[3 * n] = std::log(static_cast<float>(1 + successors));
    }
    if (in.length) x[7] = std::log(std::max(trie().unigram(in.rows[0]), 1e-9f));
    return x;
  }

  // P(word) over the baseline's: the gate's mean of 1 and each rate's u · lean / u · Z(h).
  float gain(const State& in, const detail::Found& found) const {
    Lanes norms[(detail::kMostRates + detail::kLanes - 1) / detail::kLanes];
    for (Row group = 0; group < rates_.size(); ++group)
      norms[group] = norm(rates_[group], in, found);
    const std::uint8_t* lean = lean_of(found);  // It loads while the gate is worked out.
    __builtin_prefetch(lean), __builtin_prefetch(lean + topics().count - 1);
    const auto x = features(in, found);
    float trusts[1 + detail::kMostRates];
    for (Row expert = 0; expert <= topics().rates.rows; ++expert) {
      float logit = 0;
      for (unsigned f = 0; f < x.size(); ++f) logit += x[f] * topics().gate.row(f)[expert];
      trusts[expert] = std::exp(std::min(std::max(logit, -30.0f), 30.0f));
    }
    float gains[2 + detail::kMostRates] = {1};
    for (Row group = 0; group < rates_.size(); ++group) {
      const Lanes ratios = dot(rates_[group], lean) * detail::kLeanUnit / norms[group];
      std::memcpy(gains + 1 + group * detail::kLanes, &ratios, sizeof ratios);
    }
    float total = 0, all_trust = 0;
    for (Row expert = 0; expert <= topics().rates.rows; ++expert) {
      total += trusts[expert] * gains[expert], all_trust += trusts[expert];
    }
    return total / all_trust;
  }

  const Model* model_;
  std::vector<Rates> rates_;
};

}  // namespace ldangram

#endif  // LDANGRAM_HPP
