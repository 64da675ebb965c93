// Score a word at a time, as a decoder does. Each word gets a line: its log10 with the document's
// topics, with none, and with none after a null context. The input is as for score.cpp.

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
    ldangram::State fragment = model.null_context();
    std::istringstream fields(line + " </s>");
    for (std::string field; fields >> field;) {
      words.push_back(model.index(field));
      const double alone = model.score(state, words.back(), spare);
      std::printf("%.7f %.7f ", document.score(state, words.back(), state), alone);
      std::printf("%.7f\n", model.score(fragment, words.back(), fragment));
    }
    words.pop_back();
    document.commit(words);
  }
}
