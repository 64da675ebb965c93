#include "LdangramLM.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "moses/FF/FFState.h"
#include "moses/Hypothesis.h"
#include "moses/Manager.h"
#include "moses/ScoreComponentCollection.h"
#include "moses/TargetPhrase.h"
#include "moses/TranslationTask.h"
#include "moses/Util.h"
#include "util/exception.hh"

namespace Moses {
namespace {

// The topics are the same for all of a sentence's hypotheses, so only the words tell them apart.
struct LdangramState : FFState {
  LdangramState(const ldangram::Document* topics, ldangram::State words)
      : topics(topics), words(words) {}

  size_t hash() const override { return words.hash(); }
  bool operator==(const FFState& other) const override {
    return words == static_cast<const LdangramState&>(other).words;
  }

  const ldangram::Document* topics;
  ldangram::State words;
};

std::vector<std::string> Fields(std::string line) {
  if (line.compare(0, 3, "\xef\xbb\xbf") == 0) line.erase(0, 3);
  return Tokenize(line, " \t\r");
}

}  // namespace

LdangramLM::LdangramLM(const std::string& line) : StatefulFeatureFunction(1, line) {
  ReadParameters();
}

void LdangramLM::SetParameter(const std::string& key, const std::string& value) {
  if (key == "path") {
    m_path = value;
  } else if (key == "boundaries") {
    m_boundariesPath = value;
  } else if (key == "text") {
    m_textPath = value;
  } else if (key == "prepared") {
    m_words = Scan<bool>(value) ? ldangram::Text::kPrepared : ldangram::Text::kRaw;
  } else if (key == "factor") {
    m_factor = Scan<FactorType>(value);
  } else {
    StatefulFeatureFunction::SetParameter(key, value);
  }
}

void LdangramLM::Load(const AllOptions::ptr& options) {
  m_options = options;
  UTIL_THROW_IF2(m_path.empty(), "LdangramLM needs path=, a file from ldangram pack");
  UTIL_THROW_IF2(is_syntax(options->search.algo), "LdangramLM needs phrase-based search");
  m_model.reset(new ldangram::Model(m_path, m_words));
  ReadBoundaries();
  if (!FollowsTranslations()) ReadText();
}

void LdangramLM::ReadBoundaries() {
  m_starts.assign(1, m_options->output.start_translation_id);
  if (m_boundariesPath.empty()) return;
  std::ifstream file(m_boundariesPath);
  UTIL_THROW_IF2(!file, "cannot read " << m_boundariesPath);
  long number = 0, previous = -1;
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = Fields(line);
    ++number;
    if (fields.empty()) continue;
    long start = -1;
    std::istringstream field(fields[0]);
    UTIL_THROW_IF2(fields.size() > 1 || !(field >> start) || !field.eof() || start <= previous,
                   m_boundariesPath << ", line " << number << ": expected a later sentence's id");
    if (start > m_starts[0]) m_starts.push_back(start);
    previous = start;
  }
}

void LdangramLM::ReadText() {
  std::ifstream file(m_textPath);
  UTIL_THROW_IF2(!m_textPath.empty() && !file, "cannot read " << m_textPath);
  std::shared_ptr<ldangram::Document> open;
  for (std::string line; std::getline(file, line);) {
    std::vector<ldangram::Word> words;
    for (const std::string& word : Fields(line)) words.push_back(m_model->index(word));
    if (words.empty()) {
      if (m_starts.size() > 1) open.reset();
      continue;
    }
    if (!open) m_givenTopics.push_back(open = std::make_shared<ldangram::Document>(*m_model));
    open->commit(words);
  }
  if (m_textPath.empty()) m_givenTopics.push_back(std::make_shared<ldangram::Document>(*m_model));
  UTIL_THROW_IF2(m_givenTopics.size() != 1 && m_givenTopics.size() != m_starts.size(),
                 m_textPath << " has " << m_givenTopics.size() << " documents, and the input has "
                            << m_starts.size());
}

std::size_t LdangramLM::DocumentOf(long sentence) const {
  return std::upper_bound(m_starts.begin() + 1, m_starts.end(), sentence) - m_starts.begin() - 1;
}

// Moses hands out sentences in order, so the one that this waits for is already being translated.
void LdangramLM::InitializeForInput(const ttasksptr& task) {
  if (!FollowsTranslations()) return;
  const long sentence = task->GetSource()->GetTranslationId();
  std::unique_lock<std::mutex> lock(m_mutex);
  if (sentence == m_starts[DocumentOf(sentence)]) {
    m_ready[sentence] = std::make_shared<ldangram::Document>(*m_model);
  }
  m_committed.wait(lock, [&] { return m_ready.count(sentence) != 0; });
}

LdangramLM::Topics LdangramLM::TopicsFor(long sentence) const {
  if (!FollowsTranslations())
    return m_givenTopics[m_givenTopics.size() > 1 ? DocumentOf(sentence) : 0];
  const std::lock_guard<std::mutex> lock(m_mutex);
  return m_ready.at(sentence);
}

ldangram::Word LdangramLM::Index(const Word& word) const {
  const StringPiece text = word.GetString(m_factor);
  return m_model->index(text.data(), text.size());
}

const FFState* LdangramLM::EmptyHypothesisState(const InputType& input) const {
  return new LdangramState(TopicsFor(input.GetTranslationId()).get(), m_model->begin_sentence());
}

// Moses keeps a phrase's scores from one sentence to the next, so the estimate has no topics.
void LdangramLM::EvaluateInIsolation(const Phrase&, const TargetPhrase& target,
                                     ScoreComponentCollection&,
                                     ScoreComponentCollection& estimates) const {
  ldangram::State state = m_model->null_context();
  double log10 = 0;
  for (size_t i = 0; i < target.GetSize(); ++i) {
    log10 += m_model->score(state, Index(target.GetWord(i)), state);
  }
  estimates.Assign(this, TransformLMScore(static_cast<float>(log10)));
}

FFState* LdangramLM::EvaluateWhenApplied(const Hypothesis& hypothesis, const FFState* previous,
                                         ScoreComponentCollection* scores) const {
  LdangramState state = *static_cast<const LdangramState*>(previous);
  const TargetPhrase& target = hypothesis.GetCurrTargetPhrase();
  double log10 = 0;
  for (size_t i = 0; i < target.GetSize(); ++i) {
    log10 += state.topics->score(state.words, Index(target.GetWord(i)), state.words);
  }
  if (hypothesis.IsSourceCompleted()) {
    log10 += state.topics->score(state.words, ldangram::kEnd, state.words);
  }
  scores->PlusEquals(this, TransformLMScore(static_cast<float>(log10)));
  return new LdangramState(state);
}

FFState* LdangramLM::EvaluateWhenApplied(const ChartHypothesis&, int,
                                         ScoreComponentCollection*) const {
  UTIL_THROW2("LdangramLM needs phrase-based search");
}

void LdangramLM::Commit(const BaseManager& manager) {
  for (const StatefulFeatureFunction* feature : GetStatefulFeatureFunctions()) {
    const auto* own = dynamic_cast<const LdangramLM*>(feature);
    if (!own || !own->FollowsTranslations()) continue;
    Phrase translation;
    if (const Hypothesis* best = dynamic_cast<const Manager&>(manager).GetBestHypothesis()) {
      best->GetOutputPhrase(translation);
    }
    own->Add(manager.GetSource().GetTranslationId(), translation);
  }
}

void LdangramLM::Add(long sentence, const Phrase& translation) const {
  std::vector<ldangram::Word> words;
  for (size_t i = 0; i < translation.GetSize(); ++i) words.push_back(Index(translation.GetWord(i)));
  const auto next = std::make_shared<ldangram::Document>(*TopicsFor(sentence));
  if (!words.empty()) next->commit(words);
  const std::lock_guard<std::mutex> lock(m_mutex);
  if (DocumentOf(sentence + 1) == DocumentOf(sentence)) m_ready[sentence + 1] = next;
  m_ready.erase(sentence);  // Its hypotheses point there, but none is extended any more.
  m_committed.notify_all();
}

// Without this check, the next sentence would wait for ever.
void LdangramLM::CleanUpAfterSentenceProcessing(const ttasksptr& task) {
  const std::lock_guard<std::mutex> lock(m_mutex);
  UTIL_THROW_IF2(m_ready.count(task->GetSource()->GetTranslationId()) && !std::uncaught_exception(),
                 "TranslationTask::Run must call LdangramLM::Commit after Decode");
}

}  // namespace Moses
