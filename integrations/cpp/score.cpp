// Print each sentence's log10 probability, as a decoder would score it.
//
//   g++ -std=c++17 -O2 score.cpp -o score
//   ./score model.ldangram < text
//
// The text has a tokenised sentence on each line, and a blank line between documents.
// --prepared says that its words are split and cased as the model's own options would leave them.

#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "ldangram.hpp"

namespace {

const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };

// Returns whether the line has anything on it. <s> and </s> are passed over.
bool look_up(const ldangram::Model& model, const std::string& line,
             std::vector<ldangram::Word>& words) {
  words.clear();
  bool is_blank = true;
  for (auto start = line.begin();
       (start = std::find_if_not(start, line.end(), is_space)) != line.end();) {
    const auto stop = std::find_if(start, line.end(), is_space);
    const ldangram::Word word = model.index(&*start, static_cast<std::size_t>(stop - start));
    if (word != ldangram::kBegin && word != ldangram::kEnd) words.push_back(word);
    start = stop, is_blank = false;
  }
  return !is_blank;
}

void score_input(const ldangram::Model& model) {
  ldangram::Document document(model);
  std::vector<ldangram::Word> words;
  for (std::string line; std::getline(std::cin, line);) {
    if (!look_up(model, line, words)) {
      document = ldangram::Document(model);
      continue;
    }
    std::printf("%.6f\n", document.commit(words));
  }
}

}  // namespace

int main(int count, char** arguments) {
  const bool is_prepared = count > 1 && arguments[1] == std::string("--prepared");
  if (count != 2 + is_prepared) {
    std::fprintf(stderr, "usage: score [--prepared] PACKED_MODEL < TEXT\n");
    return 2;
  }
  std::ios::sync_with_stdio(false);
  try {
    const ldangram::Text text = is_prepared ? ldangram::Text::kPrepared : ldangram::Text::kRaw;
    score_input(ldangram::Model(arguments[count - 1], text));
  } catch (const ldangram::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
  return std::fflush(stdout) != 0 || std::ferror(stdout);
}
