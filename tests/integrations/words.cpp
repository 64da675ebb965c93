// Score a word at a time, as a decoder does. Each word gets a line: its log10 with the document's
// topics, and with none. The input is as for score.cpp.

#include <cstdio>
#include <iostream>
#include <sstream>

#include "../../integrations/cpp/ldangram.hpp"

int main(int, char** arguments) {
  const ldangram::Model model(arguments[1]);
  ldangram::Document document(model);
  ldangram::State state = model.begin_sentence(), spare;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.empty()) {
      document = ldangram::Document(model);
      continue;
    }
    std::vector<ldangram::Word> words;
    std::istringstream fields(line + " </s>");
    for (std::string field; fields >> field;) {
      words.push_back(model.index(field));
      const double baseline = model.score(state, words.back(), spare);
      std::printf("%.7f %.7f\n", document.score(state, words.back(), state), baseline);
    }
    words.pop_back();
    document.commit(words);
  }
}
