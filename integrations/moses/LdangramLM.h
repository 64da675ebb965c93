// An ldangram model as a stateful feature of phrase-based Moses. docs/moses.md sets it up.

#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "ldangram.hpp"
#include "moses/FF/StatefulFeatureFunction.h"
#include "moses/FactorTypeSet.h"

namespace Moses {

class BaseManager;

class LdangramLM : public StatefulFeatureFunction {
 public:
  explicit LdangramLM(const std::string& line);

  // Moses has no hook for the translation that it chose, so TranslationTask::Run calls this.
  static void Commit(const BaseManager& manager);

  void SetParameter(const std::string& key, const std::string& value) override;
  void Load(const AllOptions::ptr& options) override;
  bool IsUseable(const FactorMask& mask) const override { return mask[m_factor]; }

  void InitializeForInput(const ttasksptr& task) override;
  const FFState* EmptyHypothesisState(const InputType& input) const override;
  void EvaluateInIsolation(const Phrase& source, const TargetPhrase& target,
                           ScoreComponentCollection& scores,
                           ScoreComponentCollection& estimates) const override;
  FFState* EvaluateWhenApplied(const Hypothesis& hypothesis, const FFState* previous,
                               ScoreComponentCollection* scores) const override;
  FFState* EvaluateWhenApplied(const ChartHypothesis& hypothesis, int feature,
                               ScoreComponentCollection* scores) const override;
  void CleanUpAfterSentenceProcessing(const ttasksptr& task) override;

 private:
  using Topics = std::shared_ptr<const ldangram::Document>;

  void ReadBoundaries();
  void ReadText();
  bool FollowsTranslations() const { return m_textPath.empty() && m_model->topics() > 1; }
  std::size_t DocumentOf(long sentence) const;
  Topics TopicsFor(long sentence) const;
  void Add(long sentence, const Phrase& translation) const;
  ldangram::Word Index(const Word& word) const;

  std::string m_path, m_boundariesPath, m_textPath;
  FactorType m_factor = 0;
  ldangram::Text m_words = ldangram::Text::kRaw;
  std::unique_ptr<const ldangram::Model> m_model;
  std::vector<long> m_starts;         // each document's first sentence
  std::vector<Topics> m_givenTopics;  // for each document, or one for all

  // For each sentence that can be translated now, the topics that those before it left.
  mutable std::map<long, Topics> m_ready;
  mutable std::mutex m_mutex;
  mutable std::condition_variable m_committed;
};

}  // namespace Moses
