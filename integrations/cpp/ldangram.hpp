// Score with a packed ldangram model. It follows data_specs/packed.md, and needs only POSIX.
//
//   const ldangram::Model model("model.ldangram");
//   ldangram::Document document(model);
//   ldangram::State state = model.begin_sentence();
//   double log10 = document.score(state, model.index("word"), state);
//   document.commit(chosen_words);  // It also returns their sentence's log10 probability.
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

// A file that cannot be read, is damaged, is of another format version, or needs prepared text.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The last words, or their classes, as far as their n-grams know them.
struct History {
  std::uint32_t length = 0;
  std::uint32_t rows[kMaxOrder - 1] = {};  // of the last word, the last two, and so on

  // The longest history has a number of its own, which settles the others.
  std::uint64_t number() const { return length ? rows[length - 1] + std::uint64_t{1} : 0; }
};

// Equal states score every word alike.
struct State {
  History words, classes;

  std::size_t hash() const { return words.number() + classes.number() * 0x2545f4914f6cdd1d; }
  bool operator==(const State& other) const {
    return words.number() == other.words.number() && classes.number() == other.classes.number();
  }
  bool operator!=(const State& other) const { return !(*this == other); }
};

namespace detail {

using Row = std::uint64_t;
constexpr unsigned kOldVersion = 2, kVersion = 3;
constexpr unsigned kFeatures = 8, kClassFeatures = 12, kMaxRates = 15, kSpareRows = 5, kLanes = 4;
constexpr unsigned kBlock = 64;  // tokens that take each step together, so cache misses overlap
constexpr double kLogZero = -999, kHuge = 1e300;  // A double holds little more.
constexpr float kClassScale = 65535;              // A class's Z is stored times this.

template <class T>
T read(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
T clip(T x, T low, T high) {
  x = x > low ? x : low;
  return x < high ? x : high;
}

inline double backed_off(double probability, double backoff) {
  return std::min(probability * backoff, +kHuge);
}

inline Row low_bits(Row width) { return (Row{1} << width) - 1; }

inline Row read_bits(const std::uint8_t* data, Row first, Row mask) {
  return read<Row>(data + first / 8) >> first % 8 & mask;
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
  const T* data;
  Row rows, columns;  // The columns are all extents but the first.

  const T& operator[](Row index) const { return data[index]; }
  const T* row(Row index) const { return data + index * columns; }
  void prefetch(Row index) const {
    __builtin_prefetch(row(index)), __builtin_prefetch(row(index + 1) - 1);
  }
  bool is(Row height, Row width = 1) const { return rows == height && columns == width; }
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
    if (version == kOldVersion) {
      throw Error(path + " has format version 2; run ldangram upgrade on it");
    }
    require(read<Row>(bytes_ + 16) == size, "is truncated, or has bytes added");
    const std::uint32_t crc = read<std::uint32_t>(bytes_ + 12);
    require(version == kVersion && crc == crc32(bytes_ + 16, size - 16), "fails its checksum");
    require(read<Row>(bytes_ + 24) < size / 64);
  }

  void require(bool holds, const char* fault = "breaks the rules of the format") const {
    if (!holds) throw Error(path_ + " " + fault + "; restore it, or pack the model again");
  }

  // The entry for a section of that name and type, or null.
  const std::uint8_t* entry(const std::string& name, const char* type) const {
    for (Row i = 1; i <= read<Row>(bytes_ + 24); ++i) {
      const char* text = reinterpret_cast<const char*>(bytes_ + 64 * i);
      if (!std::strncmp(text, name.c_str(), 32) && !std::strncmp(text + 32, type, 8))
        return bytes_ + 64 * i;
    }
    return nullptr;
  }

  template <class T>
  Section<T> open(const std::string& name, const char* type) const {
    const std::uint8_t* found = entry(name, type);
    require(found != nullptr);
    const Row first = read<Row>(found + 40), rows = read<Row>(found + 48);
    const auto extent = [&](int at) { return std::max<Row>(read<std::uint32_t>(found + at), 1); };
    const Row columns = extent(56) * extent(60);
    require(first % 64 == 0 && first <= size_ && rows <= (size_ - first) / sizeof(T) / columns);
    return Section<T>{reinterpret_cast<const T*>(bytes_ + first), rows, columns};
  }

 private:
  std::string path_;
  std::shared_ptr<void> map_;
  const std::uint8_t* bytes_ = nullptr;
  std::size_t size_ = 0;
};

// Throws if the manifest's settings say that the model changes text before it looks words up.
inline void check_takes_raw_text(const File& file, const std::string& path) {
  const auto manifest = file.open<char>("manifest", "u1");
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
    text_ = file.open<char>("vocabulary/text", "u1");
    offsets_ = file.open<std::uint32_t>("vocabulary/offsets", "i4");
    ids_ = file.open<std::uint32_t>("vocabulary/ids", "i4");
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

  Section<char> text_{};
  Section<std::uint32_t> offsets_{}, ids_{};
  std::vector<Slot> slots_;
};

// A word, or a class, in its tables. Its n-gram n has n + 1 words, and that one's history has n.
struct Token {
  struct Ngram {
    Row history, successors;
    Row row, candidates;          // While it is sought, it is among that many from `row` on.
    double backoff, probability;  // the history's, and the word's after it
  } ngrams[kMaxOrder];
  Word word;
  unsigned length, context;  // the words in the longest n-gram and history that are there
  unsigned anchor;           // and in the longest anchored history
  Row posterior, normaliser;
  double previous;  // P(the previous word), if there is a context

  double baseline() const { return std::min(ngrams[context].probability, 1.0); }
};

// One field of one order's records.
struct BitField {
  const std::uint8_t* data;
  Row origin, stride, mask;  // `origin` is the bit where row 0 would be, modulo 2^64.
  const double* codebook;

  Row bit(Row row) const { return origin + row * stride; }
  Row operator[](Row row) const { return read_bits(data, bit(row), mask); }
  double number(Row row) const { return codebook[(*this)[row]]; }
  void prefetch(Row row) const { __builtin_prefetch(data + bit(row) / 8); }
};

// The n-grams. Order n has those of n + 1 words. Values and backoffs are read as plain numbers,
// whether or not the file has their logarithms. Its sections' names start with `prefix`.
class Trie {
 public:
  Trie(const File& file, const std::string& prefix, Row vocabulary_size) {
    const auto sizes = file.open<Row>(prefix + "sizes", "i8");
    file.require(sizes.rows >= 1 && sizes.rows <= kMaxOrder && sizes[0] == vocabulary_size);
    order_ = static_cast<unsigned>(sizes.rows);
    for (unsigned n = 0; n < order_; ++n) {
      file.require(sizes[n] < (Row{1} << 32) - starts_[n]);
      starts_[n + 1] = starts_[n] + sizes[n];
    }
    open_offsets(file, prefix);
    open_codebooks(file, prefix);
    for (unsigned n = 0; n < order_; ++n) {
      words_[n] = open_field(file, prefix, n, 0);
      values_[n] = open_field(file, prefix, n, 1), backoffs_[n] = open_field(file, prefix, n, 2);
    }
  }

  unsigned order() const { return order_; }
  Row rows() const { return starts_[order_]; }
  Row histories() const { return starts_[order_ - 1]; }

  History begin_sentence() const {
    History state;
    state.length = order_ > 1, state.rows[0] = kBegin;
    return state;
  }

  // Find the n-grams and probabilities of up to kBlock words that follow `state`, and move it on.
  void find(History& state, const Word* words, Row count, Token* tokens) const {
    for (Row t = 0; t < count; ++t) {
      Token& token = tokens[t];
      token.ngrams[0].row = token.word = words[t] < starts_[1] ? words[t] : kUnknown;
      token.length = 1, token.context = 0;
    }
    for (unsigned n = 1; n <= state.length; ++n) set_history(tokens[0], n, state.rows[n - 1]);
    for (unsigned n = 1; n < order_; ++n) {
      for (Row t = 0; t < count; ++t)
        if (tokens[t].length >= n) prefetch_offsets(tokens[t].ngrams[n - 1].row);
      for (Row t = 1; t < count; ++t) {
        const Token& before = tokens[t - 1];
        if (before.word == kEnd ? n > 1 : before.length < n) continue;
        set_history(tokens[t], n, before.word == kEnd ? kBegin : before.ngrams[n - 1].row);
      }
      search(n, tokens, count);
    }
    for (Row t = 0; t < count; ++t) back_off(tokens[t]);
    const Token& last = tokens[count - 1];
    state.length = std::min(last.length, order_ - 1);
    for (unsigned n = 0; n < state.length; ++n)
      state.rows[n] = static_cast<std::uint32_t>(last.ngrams[n].row);
    if (last.word == kEnd) state = begin_sentence();
  }

 private:
  void set_history(Token& token, unsigned n, Row history) const {
    Token::Ngram& ngram = token.ngrams[n];
    token.context = n, ngram.history = history;
    ngram.row = offset(history), ngram.successors = offset(history + 1) - ngram.row;
    // Successors are distinct and ascend, so a common word is among the first few.
    ngram.candidates = std::min(ngram.successors, token.word + Row{1});
    words_[n].prefetch(ngram.row + ngram.candidates / 2);
  }

  // Seek the tokens' n-grams of order n among their histories' successors, by bisections in step.
  void search(unsigned n, Token* tokens, Row count) const {
    const BitField words = words_[n];
    Token *sought[kBlock], *going[kBlock];
    Row total = 0;
    for (Token* token = tokens; token != tokens + count; ++token) {
      // An n-gram's suffix is one too, so there is none where the last order had none.
      if (token->length == n && token->context >= n && token->ngrams[n].candidates)
        sought[total] = going[total] = token, ++total;
    }
    for (Row left = total, kept; left; left = kept) {
      for (Row i = kept = 0; i < left; ++i) {
        Token* token = going[kept] = going[i];
        Token::Ngram& ngram = token->ngrams[n];
        const Row half = ngram.candidates / 2, size = ngram.candidates - half;
        const Row row = ngram.row + (words[ngram.row + half] <= token->word ? half : 0);
        ngram.row = row, ngram.candidates = size, kept += size > 1;
        words.prefetch(row + size / 2);
        // A lone search has no others to wait with, so it loads a step further, both ways.
        if (left == 1) words.prefetch(row + size / 4), words.prefetch(row + size * 3 / 4);
      }
    }
    for (Row i = 0; i < total; ++i)
      sought[i]->length += words[sought[i]->ngrams[n].row] == sought[i]->word;
  }

  void back_off(Token& token) const {
    double probability = token.ngrams[0].probability = values_[0].number(token.word);
    if (token.context) token.previous = values_[0].number(token.ngrams[1].history);
    for (unsigned n = 1; n <= token.context; ++n) {
      Token::Ngram& ngram = token.ngrams[n];
      ngram.backoff = backoffs_[n - 1].number(ngram.history);
      probability = backed_off(probability, ngram.backoff);
      if (n < token.length)
        probability = values_[n].number(ngram.row) + (is_interpolated_ ? probability : 0);
      ngram.probability = probability;
    }
  }

  void open_codebooks(const File& file, const std::string& prefix) {
    const auto interpolated = file.open<std::uint8_t>(prefix + "interpolated", "u1");
    const auto stored = file.open<float>(prefix + "codebooks", "f4");
    file.require(interpolated.is(1));
    is_interpolated_ = interpolated[0];
    codebooks_ = std::make_shared<std::vector<double>>(stored.data, stored.data + stored.rows);
    if (is_interpolated_) return;
    for (double& x : *codebooks_) x = x > kLogZero ? clip(std::pow(10.0, x), 1 / kHuge, kHuge) : 0;
  }

  // Words are only ever compared, so a wrong one cannot lead a read astray. A wrong code could.
  BitField open_field(const File& file, const std::string& prefix, unsigned n, Row which) const {
    const auto records = file.open<std::uint8_t>(prefix + "records", "u1");
    const auto places = file.open<Row>(prefix + "bit_fields", "i8");
    file.require(places.is(order_, 3 * 4));
    const Row* place = places.row(n) + 4 * which;
    const Row first = place[0], stride = place[1], width = place[2], book = place[3];
    const Row last = std::max(starts_[n + 1] - starts_[n], Row{1}) - 1, size = codebooks_->size();
    file.require(first / 8 < records.rows && stride < Row{1} << 31 && width <= 32 && book < size);
    file.require((first + last * stride) / 8 + 8 <= records.rows);
    const BitField field{records.data, first - starts_[n] * stride, stride, low_bits(width),
                         codebooks_->data() + book};
    if (which > 0 && book + field.mask >= size) {
      for (Row row = starts_[n]; row < starts_[n + 1]; ++row)
        file.require(book + field[row] < size);
    }
    return field;
  }

  void open_offsets(const File& file, const std::string& prefix) {
    heads_ = file.open<std::uint32_t>(prefix + "offset_heads", "u4");
    offsets_ = file.open<std::uint8_t>(prefix + "offsets", "u1");
    file.require(heads_.is(histories() / 64 + 2, 2));
    for (Row history = 0; history <= histories(); history += 64) file.require(width(history) <= 32);
    file.require(offsets_.rows >= Row{8} * heads_.row(heads_.rows - 1)[1] + 8);
    bool holds = true;
    for (Row history = 0, previous = 0; history <= histories(); ++history) {
      const Row next = offset(history);
      holds &= previous <= next, previous = next;
    }
    for (unsigned n = 0; n < order_; ++n) holds &= offset(starts_[n]) == starts_[n + 1];
    file.require(holds);
  }

  // A history's offset is its group's first, plus the `width` bits that start at `bit`.
  const std::uint32_t* head(Row history) const { return heads_.data + history / 64 * 2; }
  Row width(Row history) const { return Row{head(history)[3]} - head(history)[1]; }
  Row bit(Row history) const { return Row{64} * head(history)[1] + history % 64 * width(history); }
  void prefetch_offsets(Row history) const { __builtin_prefetch(offsets_.data + bit(history) / 8); }
  Row offset(Row history) const {
    return head(history)[0] + read_bits(offsets_.data, bit(history), low_bits(width(history)));
  }

  unsigned order_ = 0;
  bool is_interpolated_ = false;
  Row starts_[kMaxOrder + 1] = {};
  BitField words_[kMaxOrder] = {}, values_[kMaxOrder] = {}, backoffs_[kMaxOrder] = {};
  std::shared_ptr<std::vector<double>> codebooks_;  // The fields point into it, even in a copy.
  Section<std::uint32_t> heads_{};
  Section<std::uint8_t> offsets_{};
};

// The word classes. Their n-grams are a trie whose words are classes.
struct Classes {
  Classes(const File& file, Row vocabulary_size, Row topics)
      : of_words(file.open<std::uint16_t>("classes/of_words", "i2")),
        emissions(file.open<float>("classes/emissions", "f4")),
        normalisers(file.open<float>("classes/normalisers", "f4")),
        trie(file, "classes/packed/", normalisers.rows) {
    file.require(of_words.is(vocabulary_size) && emissions.is(vocabulary_size));
    file.require(normalisers.rows > kUnknown && normalisers.columns == topics);
    file.require(*std::max_element(of_words.data, of_words.row(of_words.rows)) < normalisers.rows);
  }

  // As Trie::find, for the classes of `words`.
  void find(History& state, const Token* words, Row count, Token* tokens) const {
    Word classes[kBlock] = {};
    for (Row t = 0; t < count; ++t)
      classes[t] = of_words[words[t].word], emissions.prefetch(words[t].word);
    trie.find(state, classes, count, tokens);
  }

  Section<std::uint16_t> of_words;
  Section<float> emissions, normalisers;  // P(w | c) and Z(c)
  Trie trie;
};

// Some rows are marked, and each of those has the number of marked ones before it.
class RankBitVector {
 public:
  // Returns how many are marked.
  Row open(const File& file, const char* name, Row rows) {
    groups_ = file.open<std::uint32_t>(name, "u4");
    file.require(groups_.is(rows / 64 + 1, 3));
    Row total = 0;
    for (Row row = 0; row <= rows; total += count_bits(bits(row)), row += 64) {
      file.require(group(row)[2] == total);
    }
    return total;
  }

  bool has(Row row) const { return bits(row) >> row % 64 & 1; }
  Row rank(Row row) const { return group(row)[2] + count_bits(bits(row) & low_bits(row % 64)); }
  void prefetch(Row row) const { __builtin_prefetch(group(row) + 1); }

 private:
  const std::uint32_t* group(Row row) const { return groups_.data + row / 64 * 3; }
  Row bits(Row row) const { return read<Row>(group(row)); }

  Section<std::uint32_t> groups_{};
};

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

inline float sum(Lanes x) { return (x[0] + x[1]) + (x[2] + x[3]); }

// What the gate knows before it sees a word. data_specs/model.md lists the features.
struct Features {
  Features(const Token& token, const Token* of_class) {
    describe(token, 2, values + 1);
    if (token.context) values[kFeatures - 1] = ln(token.previous);
    if (of_class) describe(*of_class, kClassFeatures / 3, values + kFeatures);
  }

  static float ln(double x) { return std::log(static_cast<float>(clip(x, 1e-9, 1e9))); }
  static void describe(const Token& token, unsigned longest, float* out) {
    for (unsigned n = 1; n <= std::min(token.context, longest); ++n, out += 3) {
      out[0] = 1, out[1] = ln(token.ngrams[n].backoff);
      out[2] = ln(static_cast<double>(1 + token.ngrams[n].successors));
    }
  }

  float values[kFeatures + kClassFeatures] = {1};
};

// Four of the gate's experts, with a lane for each. The first of all is the baseline. The others
// follow a document's topics, each at its own rate (s, λ). With classes, each has a twin that
// predicts through those.
struct Experts {
  Lanes priors, decays;                          // s and λ
  Lanes is_used, is_rate;                        // 1 or 0
  Lanes weights[2][kFeatures + kClassFeatures];  // the gate's, for them and for their twins

  // The terms of the gate's softmax, from the first `count` features.
  Lanes trust(const Features& x, unsigned count, bool of_twins) const {
    Lanes logits{};
    const Lanes* w = weights[of_twins];
    for (const float* f = x.values; f != x.values + count; f += 4, w += 4)
      logits += (w[0] * f[0] + w[1] * f[1]) + (w[2] * f[2] + w[3] * f[3]);
    for (unsigned i = 0; i < kLanes; ++i) logits[i] = std::exp(clip(+logits[i], -30.0f, 30.0f));
    return logits * is_used;
  }
};

inline std::vector<Experts> open_gate(const File& file, bool has_classes) {
  const auto rates = file.open<float>("gate/rates", "f4");
  const auto weights = file.open<float>("gate/topics", "f4");
  const Row each = 1 + rates.rows;
  file.require(rates.rows <= kMaxRates && rates.columns == 2);
  file.require(weights.is(kFeatures + has_classes * kClassFeatures, each + has_classes * each));
  std::vector<Experts> groups(rates.rows / kLanes + 1, Experts{Lanes{} + 1, {}, {}, {}, {}});
  for (Row column = 0; column < weights.columns; ++column) {
    const Row expert = column % each, lane = expert % kLanes;
    Experts& group = groups[expert / kLanes];
    group.is_used[lane] = 1;
    for (Row f = 0; f < weights.rows; ++f)
      group.weights[column / each][f][lane] = weights.row(f)[column];
    if (!expert) continue;
    group.is_rate[lane] = 1;
    group.priors[lane] = rates.row(expert - 1)[0], group.decays[lane] = rates.row(expert - 1)[1];
  }
  return groups;
}

// The topics' tables. A `u` has a document's topic weights for a group of experts: width() of them.
class Topics {
 public:
  Topics(const File& file, const Trie& trie, Row vocabulary_size) {
    if (!file.entry("packed-topics/posteriors", "u1")) return;
    const auto shares = file.open<double>("topics/shares", "f8");
    posteriors_ = file.open<std::uint8_t>("packed-topics/posteriors", "u1");
    normalisers_ = file.open<std::uint8_t>("packed-topics/normalisers", "u1");
    units_ = file.open<float>("packed-topics/normaliser_units", "f4");
    count_ = shares.rows, padded_ = (count_ + 3) / 4 * 4;
    const Row stored = has_posterior_.open(file, "topics/has_posterior", trie.rows());
    const Row anchors = 1 + is_anchored_.open(file, "topics/is_anchored", trie.histories());
    file.require(posteriors_.is(stored + kSpareRows, padded_ / 4 * 3) &&
                 has_posterior_.rank(vocabulary_size) == vocabulary_size);
    file.require(normalisers_.is(anchors, count_) && units_.is(anchors));
    scales_.resize(padded_);
    for (Row z = 0; z < count_; ++z) scales_[z] = Lanes{} + static_cast<float>(1 / shares[z]);
    for (int q = 0; q < 64; ++q) cubes_[q] = Lanes{} + static_cast<float>(std::pow(q / 63.0, 3));
    for (int q = 0; q < 256; ++q) squares_[q] = Lanes{} + static_cast<float>(q * q);
  }

  Row count() const { return count_; }
  Row width() const { return padded_; }  // 0 with one topic

  // What a lone token is likely to read, so that it loads during the search.
  void prefetch(const History& in, Word word) const {
    if (word < posteriors_.rows) posteriors_.prefetch(word);
    for (unsigned n = 0; n < in.length; ++n) is_anchored_.prefetch(in.rows[n]);
  }

  // Set the tokens' anchors, posteriors and normalisers, and start to load those.
  void find(Token* tokens, const Token* end) const {
    for (Token* token = tokens; token != end; ++token) {
      for (unsigned n = 1; n <= token->context; ++n) {
        is_anchored_.prefetch(token->ngrams[n].history);
        has_posterior_.prefetch(token->ngrams[n].row);
      }
    }
    for (Token* token = tokens; token != end; ++token) {
      unsigned n = token->context;
      while (n && !is_anchored_.has(token->ngrams[n].history)) --n;
      token->anchor = n;
      token->normaliser = n ? 1 + is_anchored_.rank(token->ngrams[n].history) : 0;
      normalisers_.prefetch(token->normaliser), units_.prefetch(token->normaliser);
      n = std::min(n, token->length - 1);  // Only an anchored history's successors have posteriors.
      while (n && !has_posterior_.has(token->ngrams[n].row)) --n;
      token->posterior = n ? has_posterior_.rank(token->ngrams[n].row) : token->word;
      posteriors_.prefetch(token->posterior);
    }
  }

  // Each expert's P(word) over the baseline's.
  Lanes gains(const Experts& group, const Lanes* u, const Token& token) const {
    if (!padded_) return Lanes{} + 1;
    // The topics act on the share of the baseline that comes through the anchored history.
    double anchored = token.ngrams[token.anchor].probability;
    for (unsigned n = token.anchor + 1; n <= token.context; ++n)
      anchored = backed_off(anchored, token.ngrams[n].backoff);
    const float share = static_cast<float>(clip(anchored / token.baseline(), 0.0, 1.0));
    const Lanes tilted = share * group.is_rate;
    return 1 - tilted + tilted * joint(u, token.posterior) / norm(u, token);
  }

  // Each twin's P(word | its class) over the fixed one, where `normaliser` is the class's Z.
  Lanes gains_in_class(const Experts& group, const Lanes* u, Word word,
                       const float* normaliser) const {
    if (!padded_) return Lanes{} + 1;
    Lanes total{};
    for (Row z = 0; z < count_; ++z) total += u[z] * normaliser[z];
    return 1 - group.is_rate + group.is_rate * kClassScale * joint(u, word) / total;
  }

  // u ← λ · u + (1 − λ) · s + q / share, where q ∝ u · π sums to 1.
  void learn(const Experts& group, Lanes* u, const Token& token) const {
    const std::uint8_t* roots = posteriors_.row(token.posterior);
    const Lanes inverse = 1 / joint(u, token.posterior), decays = group.decays;
    const Lanes refill = group.priors * (1 - decays);
    for (Row z = 0; z < padded_; z += 4, u += 4) {
#pragma GCC unroll 4
      for (Row i = 0; i < 4; ++i)
        u[i] = u[i] * (decays + inverse * (posterior(roots, z, i) * scales_[z + i])) + refill;
    }
  }

 private:
  // π for topic z + i. Four topics share three bytes, so z is a multiple of 4.
  Lanes posterior(const std::uint8_t* roots, Row z, Row i) const {
    return cubes_[read<std::uint32_t>(roots + z / 4 * 3) >> 6 * i & 63];
  }

  Lanes joint(const Lanes* u, Row row) const {  // u · π
    const std::uint8_t* roots = posteriors_.row(row);
    const auto term = [&](Row z, Row i) { return u[z + i] * posterior(roots, z, i); };
    Lanes total{};
    for (Row z = 0; z < padded_; z += 4) total += term(z, 0) + term(z, 1) + term(z, 2) + term(z, 3);
    return total;
  }

  Lanes norm(const Lanes* u, const Token& token) const {  // u · Z
    const std::uint8_t* roots = normalisers_.row(token.normaliser);
    const auto term = [&](Row z) { return u[z] * squares_[roots[z]]; };
    Lanes total = count_ % 2 ? term(0) : Lanes{};
    for (Row z = count_ % 2; z < count_; z += 2) total += term(z) + term(z + 1);
    return total * units_[token.normaliser];
  }

  Row count_ = 1, padded_ = 0;  // the topics, and the next multiple of 4
  RankBitVector has_posterior_, is_anchored_;
  Section<std::uint8_t> posteriors_{}, normalisers_{};
  Section<float> units_{};
  std::vector<Lanes> scales_;                 // 1 / each topic's share of the corpus
  Lanes cubes_[64] = {}, squares_[256] = {};  // π and Z from their roots, in every lane
};

inline double log10_of(double probability) {
  return probability ? std::log(clip(probability, 1 / kHuge, 1.0)) * 0.4342944819032518 : -99;
}

}  // namespace detail

class Model {
 public:
  explicit Model(const std::string& path, Text text = Text::kRaw)
      : file_(path),
        vocabulary_(file_),
        trie_(file_, "packed/", vocabulary_.size()),
        topics_(file_, trie_, vocabulary_.size()) {
    if (file_.entry("classes/of_words", "i2"))
      classes_ = std::make_shared<detail::Classes>(file_, vocabulary_size(), topics());
    experts_ = detail::open_gate(file_, classes_ != nullptr);
    for (const detail::Experts& group : experts_)
      first_u_.insert(first_u_.end(), topics_.width(), group.priors);
    if (text == Text::kRaw) detail::check_takes_raw_text(file_, path);
  }

  unsigned order() const { return trie_.order(); }
  std::size_t topics() const { return topics_.count(); }
  std::size_t vocabulary_size() const { return vocabulary_.size(); }

  // kUnknown for a word that it lacks. Words are taken as they are, with no change of case.
  Word index(const char* word, std::size_t length) const { return vocabulary_.index(word, length); }
  Word index(const std::string& word) const { return index(word.data(), word.size()); }

  State null_context() const { return State(); }
  State begin_sentence() const {
    State state;
    state.words = trie_.begin_sentence();
    if (classes_) state.classes = classes_->trie.begin_sentence();
    return state;
  }

  // log10 P(word | in) with no topics: the baseline's, or with classes, a new document's.
  // `out` may be `in`. After kEnd, it begins a sentence.
  // Flattened, the lookup is compiled for one word, which takes a quarter fewer instructions.
  [[gnu::flatten]] double score(const State& in, Word word, State& out) const {
    detail::Token tokens[2];
    if (classes_) return score_block(first_u_.data(), out = in, &word, 1, tokens);
    trie_.find((out = in).words, &word, 1, tokens);
    return detail::log10_of(tokens->baseline());
  }

 private:
  friend class Document;

  // log10 P(up to kBlock words). `tokens` gets the n words, and then any n classes.
  double score_block(const detail::Lanes* u, State& state, const Word* words, std::size_t n,
                     detail::Token* tokens) const {
    trie_.find(state.words, words, n, tokens);
    if (topics_.width()) topics_.find(tokens, tokens + n);
    if (classes_) classes_->find(state.classes, tokens, n, tokens + n);
    double log10 = 0;
    for (const detail::Token* token = tokens; token != tokens + n; ++token) {
      log10 += detail::log10_of(classes_          ? mix(u, *token, token + n)
                                : topics_.width() ? mix(u, *token, nullptr)
                                                  : token->baseline());
    }
    return log10;
  }

  // P(word): the gate's mean of the experts.
  double mix(const detail::Lanes* u, const detail::Token& token,
             const detail::Token* of_class) const {
    using namespace detail;
    const Features x(token, of_class);
    const unsigned count = of_class ? kFeatures + kClassFeatures : kFeatures;
    Lanes gains{}, twins{}, trusts{};
    for (const Experts& group : experts_) {
      Lanes trust = group.trust(x, count, false);
      gains += trust * topics_.gains(group, u, token), trusts += trust;
      if (of_class) {
        const float* normaliser = classes_->normalisers.row(of_class->word);
        trust = group.trust(x, count, true), trusts += trust;
        twins += trust * topics_.gains_in_class(group, u, token.word, normaliser);
      }
      u += topics_.width();
    }
    const double fixed = of_class ? of_class->baseline() * classes_->emissions[token.word] : 0;
    return (token.baseline() * sum(gains) + fixed * sum(twins)) / sum(trusts);
  }

  void learn(detail::Lanes* u, const detail::Token& token) const {
    for (const detail::Experts& group : experts_)
      topics_.learn(group, u, token), u += topics_.width();
  }

  detail::File file_;
  detail::Vocabulary vocabulary_;
  detail::Trie trie_;
  detail::Topics topics_;
  std::shared_ptr<const detail::Classes> classes_;  // or null
  std::vector<detail::Experts> experts_;
  std::vector<detail::Lanes> first_u_;  // a new document's topic weights
};

// A document's topics. They stay fixed while a sentence is scored, and move on when one is
// committed. It is small, and can be copied. Its model must outlive it.
class Document {
 public:
  explicit Document(const Model& model) : model_(&model), u_(model.first_u_) {}

  // log10 P(word | in, the document so far). Otherwise it is as Model::score.
  [[gnu::flatten]] double score(const State& in, Word word, State& out) const {
    if (u_.empty()) return model_->score(in, word, out);
    model_->topics_.prefetch(in.words, word);
    detail::Token tokens[2];
    return model_->score_block(u_.data(), out = in, &word, 1, tokens);
  }

  // Add a sentence's words, without <s> and </s>. Returns its log10 probability, with that of </s>,
  // as `score` gave it before. For a whole sentence, this is the quicker of the two.
  double commit(std::vector<Word> words) {
    words.push_back(kEnd);
    std::vector<detail::Lanes> next = u_;
    State state = model_->begin_sentence();
    double log10 = 0;
    detail::Token tokens[2 * detail::kBlock];
    for (std::size_t first = 0; first < words.size(); first += detail::kBlock) {
      const std::size_t count = std::min<std::size_t>(words.size() - first, detail::kBlock);
      log10 += model_->score_block(u_.data(), state, &words[first], count, tokens);
      for (std::size_t t = 0; !u_.empty() && t < count; ++t) model_->learn(next.data(), tokens[t]);
    }
    u_.swap(next);
    return log10;
  }

 private:
  const Model* model_;
  std::vector<detail::Lanes> u_;  // the topic weights, which a model with one topic lacks
};

}  // namespace ldangram

#endif  // LDANGRAM_HPP
