// Threads share a model and a document, and must all get one thread's scores.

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
  const bool merges = a == b && a.hash() == b.hash() && a != c;
  return !(merges && std::count(totals, totals + 4, total()) == 4);
}
