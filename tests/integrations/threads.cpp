// Threads share a model and a document, and must all get one thread's scores.

#include <map>
#include <random>
#include <thread>

#include "../../integrations/cpp/ldangram.hpp"

int main(int, char** arguments) {
  const ldangram::Model model(arguments[1]);
  ldangram::Document document(model);
  document.commit({3, 20, 4, 21});
  const auto total = [&] {
    double log10 = 0;
    ldangram::State state = model.null_context();
    for (ldangram::Word t = 0; t < 20000; ++t)
      log10 += document.score(state, 1 + t * t % 31, state);
    return log10;
  };
  double totals[4];
  std::vector<std::thread> threads;
  for (double& own : totals) threads.emplace_back([&] { own = total(); });
  for (std::thread& thread : threads) thread.join();

  // Two histories that end in the same stranger merge, and an id past the last is a stranger.
  ldangram::State a = model.begin_sentence(), b = model.null_context(), c;
  model.score(a, 3, a), model.score(a, model.index("no such word"), a);
  model.score(b, ~ldangram::Word{0}, b), model.score(c, 3, c);
  bool merges = a == b && a.hash() == b.hash() && a != c;

  // After random words, states are equal just if their hashes are, and then they score alike.
  std::map<std::size_t, ldangram::State> seen;
  std::minstd_rand random;
  for (int t = 0; t < 20000; ++t) {
    const ldangram::State first = seen.emplace(c.hash(), c).first->second, before = c;
    const auto word = static_cast<ldangram::Word>(1 + random() % 30);
    merges &= first == c && document.score(first, word, a) == document.score(before, word, c);
    merges &= a == c && (c == before) == (c.hash() == before.hash());
  }
  merges &= seen.size() < 10000;

  // A sentence is committed with the score that its words had, even with </s> and <s> among them.
  const std::vector<ldangram::Word> words{3, 4, ldangram::kEnd, 3, 5, ldangram::kBegin, 4, ~0u};
  ldangram::Document next = document;
  double difference = -next.commit(words);
  a = model.begin_sentence();
  for (const ldangram::Word word : words) difference += document.score(a, word, a);
  difference += document.score(a, ldangram::kEnd, a);
  return !(merges && std::abs(difference) < 1e-9 && std::count(totals, totals + 4, total()) == 4);
}
